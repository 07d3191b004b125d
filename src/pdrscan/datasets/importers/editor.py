"""Adding and updating the rows of a data set without losing anything that it holds."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.core.schema import FrozenModel
from pdrscan.datasets.dataset import find_label_table, load_label_table, open_dataset, parse_rows
from pdrscan.datasets.importers.staging import StagedItem, StagedMask, compute_mask_digest
from pdrscan.datasets.labels import Sample, parse_lesions
from pdrscan.datasets.layout import IMAGES_DIRECTORY, LABELS_FILE, MASKS_DIRECTORY
from pdrscan.datasets.mask_index import MaskIndex, get_mask_name, get_stem
from pdrscan.datasets.masks import read_mask
from pdrscan.datasets.transaction import Transaction
from pdrscan.utils.file_index import fold_name
from pdrscan.utils.hashing import compute_sha256
from pdrscan.utils.tables import Table, TableRow, format_csv_line

logger = logging.getLogger(__name__)

STANDARD_COLUMNS = (
    "image", "patient", "eye", "source", "split", "grade", "pdr", "category", "label_by",
    "gradable", "outlined",
)  # fmt: skip
# These must agree with each other, so they are kept or replaced together.
LABEL_COLUMNS = ("grade", "pdr", "category", "gradable")
NAME_HASH_LENGTH = 8


class RowState(FrozenModel):
    """What an import last wrote for a row. Whatever differs from it now is a user's edit.

    Attributes:
        cells: By column. A missing one is blank.
        masks: `compute_mask_digest` by lesion. A missing one is unknown.
    """

    cells: dict[str, str] = {}
    masks: dict[str, str] = {}


class DatasetEditor:
    """The rows of a data set, which need not exist yet, and their changes in one transaction.

    Attributes:
        samples: The rows as they were before the transaction.

    Raises:
        DatasetError: The existing table is invalid, or cannot be rewritten without loss.
    """

    def __init__(self, transaction: Transaction):
        self.transaction = transaction
        self.root = transaction.root
        self.table_path = find_label_table(self.root)
        if self.table_path.name != LABELS_FILE:
            raise DatasetError(f"{self.table_path}: to add to it, first save it as {LABELS_FILE}")
        if self.table_path.exists():
            table = load_label_table(self.table_path)
            self.dataset = open_dataset(self.table_path, needs_labels=False)
        else:
            table = Table(headers={}, rows=[])
            empty_dataset = open_dataset([], needs_labels=False)
            self.dataset = replace(empty_dataset, mask_index=MaskIndex(self.root, []), lesions=())
        self.samples = self.dataset.samples
        self._headers = table.headers
        # A table with more than these cells, such as a title row, is kept as a backup.
        original_content = self._format_table([row.cells for row in table.rows], table.headers)
        self._original_sha256 = hashlib.sha256(original_content).hexdigest()
        # Both defaults depend on the rest of the data set, so they are fixed before that changes.
        default_cells = {"outlined": " ".join(self.dataset.lesions)}
        self._rows = {
            sample.line: (default_cells if "outlined" not in table.headers else {})
            | dict(sample.cells)
            | {"split": sample.cells.get("split") or sample.split}
            for sample in self.samples
        }
        self._new_rows: list[dict[str, str]] = []
        self._reserved_names: set[str] = set()
        self._samples_by_sha256: dict[str, list[Sample]] = defaultdict(list)

    def find_samples(self, sha256: str, size: int | None = None) -> list[Sample]:
        """Return the existing rows whose image has this content. `size` saves hashing others."""
        for indexed_size in list(self._unhashed_samples) if size is None else [size]:
            for sample in self._unhashed_samples.pop(indexed_size, []):
                self._samples_by_sha256[compute_sha256(sample.path)].append(sample)
        return self._samples_by_sha256.get(sha256, [])

    def reserve_image_name(self, staged: StagedItem) -> str:
        """Return an `image` cell that no existing image or mask file could be confused with."""
        item = staged.item
        suffix = item.path.suffix if item.suffix is None else item.suffix
        hashed_name = f"{item.name}-{staged.sha256[:NAME_HASH_LENGTH]}"
        names = chain([item.name, hashed_name], (f"{hashed_name}-{index}" for index in count(2)))
        name = next(name for name in names if self._is_name_available(name))
        self._reserved_names.add(fold_name(name))
        return f"{IMAGES_DIRECTORY}/{name}{suffix}"

    def add_row(self, cells: Mapping[str, str], staged: StagedItem) -> RowState:
        """Append a row, whose `image` cell is from `reserve_image_name`, with its files."""
        self.transaction.put(self.root / cells["image"], staged.path)
        for lesion, mask in staged.masks.items():
            if mask.path:
                self.transaction.put(self._get_mask_path(cells["image"], lesion), mask.path)
        self._new_rows.append({**cells, "outlined": " ".join(staged.masks)})
        digests = {lesion: mask.digest for lesion, mask in staged.masks.items()}
        return RowState(cells=dict(cells), masks=digests)

    def update_row(
        self,
        sample: Sample,
        cells: Mapping[str, str],
        masks: Mapping[str, StagedMask],
        baseline: RowState,
    ) -> RowState:
        """Merge new values into an existing row, by a three-way merge in which the row wins.

        Args:
            sample: The row.
            cells: The new cells. Other columns are left alone.
            masks: The new known lesions.
            baseline: What the same source wrote earlier; empty if it wrote nothing.

        Returns:
            The baseline for the next update.
        """
        merged_cells, cell_conflicts = self._merge_cells(sample, cells, baseline.cells)
        merged_masks, mask_conflicts = self._merge_masks(sample, masks, baseline.masks)
        if conflicts := cell_conflicts + mask_conflicts:
            logger.warning(
                "%s, line %d: kept the existing values, and not the imported %s",
                self.table_path,
                sample.line,
                ", ".join(conflicts),
            )
        return RowState(cells=merged_cells, masks=merged_masks)

    def get_mask_digest(self, sample: Sample, lesion: str) -> str | None:
        """Return `compute_mask_digest` of an existing row's lesion, or None if it is unknown."""
        if not self.dataset.is_annotated(sample, lesion):
            return None
        return compute_mask_digest(*map(read_mask, self.dataset.find_mask_paths(sample, lesion)))

    def write_table(self) -> None:
        """Validate the rows and stage the label table.

        Raises:
            DatasetError: The rows do not form a valid table.
        """
        rows = [*self._rows.values(), *self._new_rows]
        table_rows = [TableRow(line, cells) for line, cells in enumerate(rows, start=2)]
        parse_rows(table_rows, Path(f"{self.table_path} (as it would be after the import)"))
        other_columns = (column for row in rows for column, cell in row.items() if column and cell)
        columns = chain(self._headers, STANDARD_COLUMNS, other_columns)
        headers = {column: self._headers.get(column, column) for column in columns}
        staged_path = self.transaction.stage(self._format_table(rows, headers))
        self.transaction.put(self.table_path, staged_path, self._original_sha256)

    def _merge_cells(
        self, sample: Sample, cells: Mapping[str, str], baseline: Mapping[str, str]
    ) -> tuple[dict[str, str], list[str]]:
        """Return the new baseline and the imported values that were not applied."""
        row, new_baseline, conflicts = self._rows[sample.line], dict(baseline), []
        has_own_labels = any(
            row.get(column, "") != baseline.get(column, "") for column in LABEL_COLUMNS
        )
        parsed_cells = sample.get_label_cells()
        for column, value in cells.items():
            old_value = baseline.get(column, "")
            is_edited = row.get(column, "") != old_value
            if not is_edited and not (has_own_labels and column in (*LABEL_COLUMNS, "label_by")):
                row[column] = new_baseline[column] = value
            elif column in LABEL_COLUMNS and value not in (old_value, parsed_cells[column]):
                conflicts.append(f"{column} '{value}'")
        return new_baseline, conflicts

    def _merge_masks(
        self, sample: Sample, masks: Mapping[str, StagedMask], baseline: Mapping[str, str]
    ) -> tuple[dict[str, str], list[str]]:
        """Return the new baseline and the imported masks that were not applied."""
        row, new_baseline, conflicts = self._rows[sample.line], dict(baseline), []
        listed_lesions = parse_lesions(row.get("outlined", ""))
        known_lesions = set(listed_lesions)
        for lesion in sorted({*masks, *baseline}):
            mask, current_digest = masks.get(lesion), self.get_mask_digest(sample, lesion)
            new_digest = mask.digest if mask else None
            if current_digest != baseline.get(lesion):
                if new_digest not in (current_digest, baseline.get(lesion)):
                    conflicts.append(f"{lesion} mask")
                continue
            if new_digest != current_digest:
                self._replace_mask(sample, lesion, mask.path if mask else None)
            if new_digest is None:
                known_lesions.discard(lesion)
                new_baseline.pop(lesion, None)
            else:
                known_lesions.add(lesion)
                new_baseline[lesion] = new_digest
        if known_lesions != listed_lesions:
            row["outlined"] = " ".join(sorted(known_lesions))
        return new_baseline, conflicts

    def _replace_mask(self, sample: Sample, lesion: str, staged_path: Path | None) -> None:
        old_paths = list(self.dataset.find_mask_paths(sample, lesion))
        if staged_path:
            path = old_paths.pop() if old_paths else self._get_mask_path(sample.image, lesion)
            # Rows with equal content take the same mask, and a staged file can be moved only once.
            copy_path = self.transaction.stage(staged_path.read_bytes())
            self.transaction.put(path, copy_path, compute_sha256(path) if path.exists() else "")
        for path in old_paths:
            self.transaction.delete(path, compute_sha256(path))

    def _get_mask_path(self, image: str, lesion: str) -> Path:
        directories = self.dataset.mask_index.directories.get(lesion)
        directory = directories[0] if directories else self.root / MASKS_DIRECTORY / lesion
        return directory / get_mask_name(image)

    def _is_name_available(self, name: str) -> bool:
        folded_name = fold_name(name)
        stem = folded_name.rpartition("/")[2]
        return folded_name not in self._reserved_names and stem not in self._existing_stems

    @cached_property
    def _existing_stems(self) -> set[str]:
        """A mask can be matched by its stem alone, so a stem is reserved in every directory."""
        names = [sample.image for sample in self.samples]
        for directory in (IMAGES_DIRECTORY, MASKS_DIRECTORY):
            for _, _, file_names in (self.root / directory).walk(follow_symlinks=True):
                names += file_names
        stems = {fold_name(get_stem(name)) for name in names}
        return stems | {get_stem(stem) for stem in stems}  # `a.jpg.png` is a mask of `a.jpg`

    @cached_property
    def _unhashed_samples(self) -> dict[int, list[Sample]]:
        """The rows that `find_samples` has not hashed yet, by file size."""
        samples_by_size = defaultdict(list)
        for sample in self.samples:
            with suppress(OSError):
                if sample.path.is_file():
                    samples_by_size[sample.path.stat().st_size].append(sample)
        return samples_by_size

    @staticmethod
    def _format_table(rows: list[dict[str, str]], headers: Mapping[str, str]) -> bytes:
        lines = [format_csv_line(headers.values())]
        lines += (format_csv_line(map(row.get, headers)) for row in rows)
        return "".join(lines).encode(errors="backslashreplace")
