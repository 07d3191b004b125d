"""Manifests and patient lists: matching their rows to images, and remembering the matches."""

import filecmp
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from pdrscan.core.labels import Laterality
from pdrscan.screening.filenames import get_stem
from pdrscan.screening.identity import ImageSource
from pdrscan.screening.manifest_rows import ManifestRow, read_manifest_rows
from pdrscan.utils.file_index import FileIndex, fold_name

MAX_NEARBY_DIRECTORY_COUNT = 2000  # searched for files that a manifest may describe instead


@dataclass(kw_only=True)
class ManifestMatches:
    """The result of matching a manifest's rows to images.

    Attributes:
        rows_by_index: The row of each matched image, by the image's index.
        ambiguities: A message for each row that fits several images or contradicts another row.
        unmatched_lines: The lines of rows that fit no image.
        foreign_rows: By line, why a row describes another file than the image of its name.
    """

    rows_by_index: dict[int, ManifestRow] = field(default_factory=dict)
    ambiguities: list[str] = field(default_factory=list)
    unmatched_lines: list[int] = field(default_factory=list)
    foreign_rows: dict[int, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class Manifest:
    """A table that identifies images or, without an `image` column, lists patients.

    Attributes:
        path: The table's absolute path.
        working_directory: Where the command that named the table was run.
        detail_columns: The headers of the further columns.
        rows: The rows.
        pinned_hashes: By `ManifestRow.statement`, the SHA-256 of the image that the row first
            matched. The row matches no other content, since cameras reuse file names.
    """

    path: Path
    working_directory: str
    detail_columns: tuple[str, ...]
    rows: list[ManifestRow]
    pinned_hashes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read a CSV or xlsx table. Raises `TableError` as `read_manifest_rows` does."""
        detail_columns, rows = read_manifest_rows(path)
        return cls(
            path=Path(os.path.abspath(path)),
            working_directory=os.getcwd(),
            detail_columns=detail_columns,
            rows=rows,
        )

    @classmethod
    def from_json(cls, text: str, reload: bool = True) -> Self:
        """Restore a manifest that `as_json` saved.

        Args:
            text: The saved JSON.
            reload: Whether to read the table again if it still exists.

        Raises:
            TableError: `reload` is set, and the table has become invalid.
        """
        stored = json.loads(text)
        path, columns = Path(stored["path"]), tuple(stored["detail_columns"])
        if reload and path.is_file():
            columns, rows = read_manifest_rows(path)
        else:
            rows = [
                ManifestRow(
                    line=line,
                    image=image,
                    patient=patient,
                    eye=eye and Laterality(eye),
                    date=date,
                    details=dict(zip(columns, details, strict=True)),
                )
                for line, image, patient, eye, date, *details in stored["rows"]
            ]
        statements = {row.statement for row in rows}
        return cls(
            path=path,
            working_directory=stored["working_directory"],
            detail_columns=columns,
            rows=rows,
            pinned_hashes={
                statement: sha256
                for statement, sha256 in stored["pinned_hashes"].items()
                if statement in statements
            },
        )

    def as_json(self) -> str:
        """Return the rows and pinned hashes, so that a run can do without the table's file."""
        rows = [
            [row.line, row.image, row.patient, row.eye, row.date, *row.details.values()]
            for row in self.rows
        ]
        return json.dumps(
            {
                "path": str(self.path),
                "working_directory": self.working_directory,
                "detail_columns": self.detail_columns,
                "rows": rows,
                "pinned_hashes": self.pinned_hashes,
            }
        )

    @property
    def pin_count(self) -> int:
        """The number of pinned rows. When it changes, `as_json` has to be saved again."""
        return len(self.pinned_hashes)

    @cached_property
    def has_images(self) -> bool:
        """Whether any row names an image. If not, the table is a patient list."""
        return any(row.image for row in self.rows)

    def match(self, sources: Sequence[ImageSource]) -> ManifestMatches:
        """Match the rows to `sources` in linear time, and pin each matched row to its content."""
        matches = ManifestMatches()
        if not self.has_images:
            return matches
        matcher = _RowMatcher(self, sources, matches)
        unmatched_rows = [row for row in self.rows if row.image and not matcher.match_by_name(row)]
        matcher.match_by_content(unmatched_rows)
        for index in matcher.contradicted_indices:
            del matches.rows_by_index[index]
        for index, row in matches.rows_by_index.items():
            if sha256 := sources[index].sha256:
                self.pinned_hashes.setdefault(row.statement, sha256)
        return matches


class _RowMatcher:
    """The state of one `Manifest.match` call."""

    def __init__(
        self, manifest: Manifest, sources: Sequence[ImageSource], matches: ManifestMatches
    ):
        self.manifest, self.sources, self.matches = manifest, sources, matches
        self.contradicted_indices: set[int] = set()
        self._directory = str(manifest.path.parent)
        self._indices_by_path: dict[str, list[int]] = defaultdict(list)
        for index, source in enumerate(sources):
            self._indices_by_path[source.path].append(index)
        self._file_index = FileIndex(self._indices_by_path)
        self._problems: dict[int, str] = {}  # by line

    def match_by_name(self, row: ManifestRow) -> bool:
        """Match `row` to the one image that it names, and return whether there is one."""
        paths = self._file_index.find(row.image, self._directory)
        if len(paths) != 1:
            paths = self._file_index.find(row.image, self.manifest.working_directory)
        indices = [index for path in paths for index in self._indices_by_path[path]]
        if not indices:
            return False
        if pinned_sha256 := self.manifest.pinned_hashes.get(row.statement):
            indices = [index for index in indices if self.sources[index].sha256 == pinned_sha256]
            if not indices:
                self.matches.foreign_rows[row.line] = f"an earlier file named '{row.image}'"
                return False
        if len(indices) > 1:
            first_path, second_path = (self.sources[index].path for index in indices[:2])
            self._problems[row.line] = f"could be {first_path} or {second_path}"
            return False
        if not pinned_sha256 and (rival := self._find_rival(row, self.sources[indices[0]].path)):
            self.matches.foreign_rows[row.line] = rival
            return False
        self._add_match(row, indices[0])
        return True

    def match_by_content(self, rows: Sequence[ManifestRow]) -> None:
        """Match pinned `rows` to files that have moved, and report the rest."""
        indices_by_content = defaultdict(list)
        for index, source in enumerate(self.sources if rows else ()):
            if index not in self.matches.rows_by_index:
                indices_by_content[source.sha256, fold_name(get_stem(source.path))].append(index)
        for row in rows:
            pinned_sha256 = self.manifest.pinned_hashes.get(row.statement)
            name = fold_name(row.image).rpartition("/")[2]
            indices = indices_by_content.get((pinned_sha256 or "?", name)) or (
                indices_by_content.get((pinned_sha256 or "?", fold_name(get_stem(name))), [])
            )
            if len(indices) == 1:
                self.matches.foreign_rows.pop(row.line, None)
                self._add_match(row, indices[0])
            elif row.line in self._problems:
                self._add_ambiguity(row, self._problems[row.line])
            elif row.line not in self.matches.foreign_rows:
                self.matches.unmatched_lines.append(row.line)

    def _add_match(self, row: ManifestRow, index: int) -> None:
        first = self.matches.rows_by_index.setdefault(index, row)
        if (first.patient, first.eye, first.date) != (row.patient, row.eye, row.date):
            self.contradicted_indices.add(index)
            self._add_ambiguity(
                row, f"is listed before with another patient, eye or date, on line {first.line}"
            )

    def _add_ambiguity(self, row: ManifestRow, problem: str) -> None:
        location = f"{self.manifest.path}, line {row.line}"
        self.matches.ambiguities.append(f"{location}: '{row.image}' {problem}")

    def _find_rival(self, row: ManifestRow, path: str) -> str | None:
        """Return another file near the manifest that `row` describes at least as well as `path`."""
        named_path = os.path.normpath(os.path.join(self._directory, row.image.replace("\\", "/")))
        if named_path == path:
            return None
        candidates = [named_path, os.path.join(os.path.dirname(named_path), os.path.basename(path))]
        if not path.startswith(os.path.join(self._directory, "")):
            candidates += self._nearby_files.find(row.image)
        for candidate in candidates:
            is_other_file = candidate not in self._indices_by_path and os.path.isfile(candidate)
            if is_other_file and not _has_equal_content(candidate, path):
                return candidate
        return None

    @cached_property
    def _nearby_files(self) -> FileIndex:
        """The files below the manifest's directory that are of the same types as the images."""
        suffixes = {os.path.splitext(path)[1].lower() for path in self._indices_by_path}
        return FileIndex(
            path
            for path in _iter_nearby_files(self._directory)
            if os.path.splitext(path)[1].lower() in suffixes
        )


def _iter_nearby_files(directory: str) -> Iterator[str]:
    walk = os.walk(directory)
    for parent, subdirectories, names in itertools.islice(walk, MAX_NEARBY_DIRECTORY_COUNT):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in names)


def _has_equal_content(first_path: str, second_path: str) -> bool:
    try:
        return filecmp.cmp(first_path, second_path, shallow=False)
    except OSError:
        return False
