"""Opening a data set: a label table, images and `masks/<lesion>/`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import CATEGORIES
from pdrscan.datasets.labels import Sample, parse_sample
from pdrscan.datasets.layout import LABELS_FILE, LABELS_WORKBOOK
from pdrscan.datasets.mask_index import MaskIndex
from pdrscan.datasets.splits import assign_missing_splits
from pdrscan.datasets.transaction import recover_transaction
from pdrscan.utils.filesystem import PathLike
from pdrscan.utils.tables import Table, TableRow, load_table, resolve_column_names

__all__ = [
    "LABELS_FILE",
    "Dataset",
    "DatasetSource",
    "find_label_table",
    "load_label_table",
    "open_dataset",
    "parse_rows",
    "raise_validation_errors",
]

type DatasetSource = PathLike | Iterable[Mapping[str, str]]

MAX_LISTED_ERRORS = 20
IN_MEMORY_TABLE = Path("<rows>")
COLUMN_ALIASES = {
    "image": ("image_name", "image_path", "file_name", "file", "path"),
    "patient": ("patient_id",),
    "eye": ("laterality",),
    "date": ("visit_date", "exam_date"),
}


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A label table with the mask files of its images.

    Attributes:
        root: The directory that image paths are relative to.
        table_path: The label table, or `<rows>` for rows in memory.
        classes: The four categories, unless the table names only classes of its own.
        lesions: The normalized names of the mask directories, in alphabetical order.
    """

    root: Path
    table_path: Path
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    lesions: tuple[str, ...]
    mask_index: MaskIndex

    def get_split(self, name: str) -> list[Sample]:
        """Return the samples of the split `name`, or every sample for `all`."""
        return [sample for sample in self.samples if name in (sample.split, "all")]

    def require_split(self, name: str) -> list[Sample]:
        """Return `get_split(name)`, or raise `DatasetError` if that is empty."""
        if samples := self.get_split(name):
            return samples
        present_splits = ", ".join(sorted({sample.split for sample in self.samples}))
        raise DatasetError(
            f"{self.table_path}: no row is in split '{name}'; it has {present_splits}"
        )

    def find_mask_paths(self, sample: Sample, lesion: str) -> Sequence[Path]:
        """Return the files whose union is the sample's mask of `lesion`; usually none or one."""
        return self.mask_index.get_paths(sample.image, lesion)

    def find_mask_path(self, sample: Sample, lesion: str) -> Path | None:
        """Return the first of `find_mask_paths`, or None."""
        return next(iter(self.find_mask_paths(sample, lesion)), None)

    def is_annotated(self, sample: Sample, lesion: str) -> bool:
        """Return whether `lesion` is known for `sample`, so that no mask file means no lesion."""
        listed = self.lesions if sample.annotated_lesions is None else sample.annotated_lesions
        return lesion in listed or bool(self.find_mask_paths(sample, lesion))


def open_dataset(source: DatasetSource, needs_labels: bool = True) -> Dataset:
    """Read a data set's table and list its masks. No image is opened.

    Args:
        source: A directory with `labels.csv` or `labels.xlsx`; a CSV or xlsx file, whose
            directory is then the root; or rows of text cells, whose root is the working directory.
        needs_labels: Whether a data set with no label and no mask is an error.

    Returns:
        The data set. Every sample has a split, stated or assigned.

    Raises:
        DatasetError: A row is invalid, or there are no labels.
        TableError: The table cannot be read.
    """
    if isinstance(source, str | os.PathLike):
        recover_transaction(find_label_table(Path(source)).parent)
        table_path = find_label_table(Path(source))
        rows = load_label_table(table_path).rows
    else:
        table_path = IN_MEMORY_TABLE
        rows = [TableRow(line, _normalize_cells(cells)) for line, cells in enumerate(source, 1)]
    samples, classes = parse_rows(rows, table_path)
    mask_index = MaskIndex(table_path.parent, [sample.image for sample in samples])
    lesions = tuple(sorted(mask_index.directories))
    if needs_labels and not (samples and (lesions or any(map(_has_label, samples)))):
        raise DatasetError(f"{table_path}: no row has a label in a category, pdr or grade column")
    return Dataset(
        root=table_path.parent,
        table_path=table_path,
        samples=tuple(assign_missing_splits(samples)),
        classes=classes,
        lesions=lesions,
        mask_index=mask_index,
    )


def find_label_table(path: Path) -> Path:
    """Return `path` if it names a table file, or else the label table of that directory."""
    if path.is_file() or (not path.exists() and path.suffix.lower() in (".csv", ".xlsx")):
        return path
    has_only_workbook = (path / LABELS_WORKBOOK).exists() and not (path / LABELS_FILE).exists()
    return path / (LABELS_WORKBOOK if has_only_workbook else LABELS_FILE)


def load_label_table(table_path: Path) -> Table:
    """Read a label table's cells, without validating them."""
    return load_table(table_path, ["image"], COLUMN_ALIASES)


def raise_validation_errors(table_path: Path, errors: Sequence[str]) -> None:
    """Raise one `DatasetError` that lists the first of `errors`, if there are any."""
    if errors:
        lines = [f"{table_path}:", *errors[:MAX_LISTED_ERRORS]]
        if len(errors) > MAX_LISTED_ERRORS:
            lines.append(f"and {len(errors) - MAX_LISTED_ERRORS} more")
        raise DatasetError("\n  ".join(lines))


def parse_rows(rows: Sequence[TableRow], table_path: Path) -> tuple[list[Sample], tuple[str, ...]]:
    """Return the samples and the class names, or raise `DatasetError` naming each bad line."""
    samples, errors = [], []
    for row in rows:
        try:
            samples.append(parse_sample(row, table_path.parent))
        except ValueError as error:
            errors.append(f"line {row.line}: {error}")
    categories = {sample.category for sample in samples} - {""}
    has_custom_classes = categories and categories.isdisjoint(CATEGORIES)
    classes = tuple(sorted(categories)) if has_custom_classes else CATEGORIES
    errors += [
        f"line {sample.line}: category must be one of {', '.join(classes)} or blank, "
        f"not '{sample.category}'"
        for sample in samples
        if sample.category and sample.category not in classes
    ]
    raise_validation_errors(table_path, errors)
    return samples, classes


def _normalize_cells(cells: Mapping[str, str]) -> dict[str, str]:
    columns = _resolve_columns(tuple(cells))
    return {column: cell.strip() for column, cell in zip(columns, cells.values(), strict=True)}


@lru_cache(maxsize=1)
def _resolve_columns(headers: tuple[str, ...]) -> list[str]:
    return resolve_column_names(headers, COLUMN_ALIASES)


def _has_label(sample: Sample) -> bool:
    return bool(sample.category) or sample.has_pdr is not None or sample.is_gradable is not None
