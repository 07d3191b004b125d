"""Adding the items that a reader yields to a data set."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pdrscan.core.errors import DatasetError, ImageReadError
from pdrscan.core.labels import format_yes_no
from pdrscan.datasets.duplicates import (
    Signature,
    compute_vessel_signature,
    find_duplicates,
    read_signature_image,
)
from pdrscan.datasets.importers.editor import LABEL_COLUMNS, DatasetEditor, RowState
from pdrscan.datasets.importers.item import ImportItem
from pdrscan.datasets.importers.readers import READERS
from pdrscan.datasets.importers.source import ImportSource
from pdrscan.datasets.importers.split_assignment import assign_import_splits
from pdrscan.datasets.importers.staging import StagedItem, stage_item
from pdrscan.datasets.labels import Sample, parse_sample
from pdrscan.datasets.splits import SPLIT_FRACTIONS
from pdrscan.datasets.transaction import open_transaction
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.progress import ProgressReporter
from pdrscan.utils.tables import TableRow

logger = logging.getLogger(__name__)

DIAGNOSIS_COLUMNS = ("grade", "pdr", "category")
CONFLICT_COLUMN = "label_conflict"  # names the copy whose label disagrees


@dataclass(kw_only=True)
class ImportSummary:
    """The outcome of an import.

    Attributes:
        added_count: The number of new rows.
        existing_count: The number of images that the data set already had.
        errors: One message for each image that is left out because a file is missing or bad.
    """

    added_count: int = 0
    existing_count: int = 0
    errors: list[str] = field(default_factory=list)


def import_layout(
    kind: str, source: ImportSource, output_directory: Path, progress: ProgressReporter
) -> ImportSummary:
    """Import a public data set or annotation files, as one transaction.

    Args:
        kind: A key of `READERS`.
        source: Where the files are.
        output_directory: The data set to create or add to.
        progress: Reports the images read.

    Raises:
        DatasetError: `source` does not have the layout, a label is invalid, or no image is usable.
        TableError: A table cannot be read.
    """
    items = list(READERS[kind](source))
    _check_items(kind, source, items)
    summary = ImportSummary(errors=list(source.missing_images))
    with open_transaction(output_directory) as transaction:
        editor = DatasetEditor(transaction)
        new_items = []
        updated_lines: set[int] = set()
        for staged in stage_items(editor, items, summary, progress):
            stated_cells = {column: cell for column, cell in staged.item.cells.items() if cell}
            cells = {"source": kind, "label_by": "makers"} | staged.identity_cells | stated_cells
            staged.item.cells = cells
            if not (samples := editor.find_samples(staged.sha256, staged.size)):
                new_items.append(staged)
                continue
            summary.existing_count += 1
            for sample in samples:
                if sample.line not in updated_lines:
                    updated_lines.add(sample.line)
                    label_cells = _select_label_cells(cells, sample)
                    editor.update_row(sample, label_cells, staged.masks, RowState())
        if not new_items and not summary.existing_count:
            raise DatasetError(f"{source.path}: no image is usable; {summary.errors[0]}")
        add_items(editor, new_items, progress, SPLIT_FRACTIONS, clear_conflicting_labels=True)
        summary.added_count = len(new_items)
        editor.write_table()
    return summary


def stage_items(
    editor: DatasetEditor,
    items: Sequence[ImportItem],
    summary: ImportSummary,
    progress: ProgressReporter,
) -> list[StagedItem]:
    """Stage `items` in parallel, and add the unusable ones to `summary.errors`."""
    pending = map_in_threads(partial(stage_item, editor.transaction), items)
    results = list(progress(pending, "Importing", len(items)))
    summary.errors += [result for result in results if isinstance(result, str)]
    return [result for result in results if isinstance(result, StagedItem)]


def add_items(
    editor: DatasetEditor,
    staged_items: Sequence[StagedItem],
    progress: ProgressReporter,
    fractions: Sequence[float],
    *,
    clear_conflicting_labels: bool,
) -> list[RowState]:
    """Name the items, assign their splits and append their rows.

    Args:
        editor: The data set.
        staged_items: Items of one source, whose content the data set does not have.
        progress: Reports the existing images that are compared with them.
        fractions: The target sizes of train, val and test for items with no split.
        clear_conflicting_labels: Whether copies of a photograph lose labels that disagree.

    Returns:
        What was written for each item.
    """
    if not staged_items:
        return []
    rows = [
        staged.item.cells | {"image": editor.reserve_image_name(staged)} for staged in staged_items
    ]
    samples = [
        parse_sample(TableRow(index, cells), editor.root) for index, cells in enumerate(rows)
    ]
    signatures = [staged.signature for staged in staged_items]
    pairs = [(samples[first], samples[second]) for first, second in find_duplicates(signatures)]
    existing_pairs = _find_existing_duplicates(editor.samples, samples, signatures, progress)
    splits = assign_import_splits(samples, editor.samples, pairs + existing_pairs, fractions)
    for cells, sample, split in zip(rows, samples, splits, strict=True):
        cells |= {"split": split, "grade": sample.grade, "pdr": format_yes_no(sample.has_pdr)}
    for first, second in pairs:
        if clear_conflicting_labels and _have_conflicting_labels(first, second):
            logger.warning(
                "%s and %s are one photograph with two labels: left blank",
                first.image,
                second.image,
            )
            for sample, copy in ((first, second), (second, first)):
                rows[sample.line] |= dict.fromkeys(DIAGNOSIS_COLUMNS, "")
                rows[sample.line][CONFLICT_COLUMN] = copy.image
    return [editor.add_row(cells, staged) for cells, staged in zip(rows, staged_items, strict=True)]


def _check_items(kind: str, source: ImportSource, items: Sequence[ImportItem]) -> None:
    """Refuse what can be refused before any image is read."""
    if not items and source.missing_images:
        raise DatasetError(f"{source.missing_images[0]}; name its directory with --images")
    if not items:
        raise DatasetError(f"{source.path}: holds no image in the {kind} layout")
    (path, _), count = Counter((item.path, item.name) for item in items).most_common(1)[0]
    if count > 1:
        raise DatasetError(f"{source.path}: '{path}' is listed more than once")
    for item in items:
        try:
            parse_sample(TableRow(0, item.cells | {"image": item.name}), source.path)
        except ValueError as error:
            raise DatasetError(f"{item.path}: {error}") from error


def _select_label_cells(cells: dict[str, str], sample: Sample) -> dict[str, str]:
    """Return the cells that may fill the blanks of the existing row `sample`."""
    if sample.cells.get(CONFLICT_COLUMN):
        return {}
    parsed_cells = parse_sample(
        TableRow(0, cells | {"image": sample.image}), Path()
    ).get_label_cells()
    label_cells = {column: parsed_cells[column] for column in LABEL_COLUMNS if parsed_cells[column]}
    return label_cells and label_cells | {"label_by": cells["label_by"]}


def _find_existing_duplicates(
    existing_samples: Sequence[Sample],
    samples: Sequence[Sample],
    signatures: Sequence[Signature],
    progress: ProgressReporter,
) -> list[tuple[Sample, Sample]]:
    pending = map_in_threads(_load_signature, existing_samples)
    results = list(progress(pending, "Comparing with the data set", len(existing_samples)))
    readable = [
        (sample, signature)
        for sample, signature in zip(existing_samples, results, strict=True)
        if signature is not None
    ]
    index_pairs = find_duplicates([signature for _, signature in readable], signatures)
    return [(readable[existing_index][0], samples[index]) for existing_index, index in index_pairs]


def _load_signature(sample: Sample) -> Signature | None:
    try:
        return compute_vessel_signature(read_signature_image(sample.path))
    except ImageReadError:
        return None  # `data check` reports it.


def _have_conflicting_labels(first: Sample, second: Sample) -> bool:
    labels = ((sample.grade, sample.has_pdr, sample.category) for sample in (first, second))
    return any(
        value != other_value and {value, other_value}.isdisjoint(("", None))
        for value, other_value in zip(*labels, strict=True)
    )
