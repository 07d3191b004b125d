"""Finding files in a download, however it was unpacked."""

import os
import posixpath
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.imaging.io.reader import IMAGE_SUFFIXES
from pdrscan.utils.file_index import FileIndex
from pdrscan.utils.tables import normalize_name

ARCHIVE_METADATA_DIRECTORY = "__MACOSX"


class SourceTree:
    """A directory tree that is listed once, without hidden entries.

    Args:
        root: The directory.
        excluded_directory: A subdirectory to leave out: the data set that is being written.
    """

    def __init__(self, root: Path, excluded_directory: Path | None = None):
        self.root = root
        self._excluded_directory = excluded_directory and excluded_directory.resolve()

    @cached_property
    def files(self) -> list[Path]:
        """Every file, in sorted order."""
        return [directory / name for directory, names in self._listing for name in names]

    @cached_property
    def images(self) -> list[Path]:
        """The files that have an image suffix."""
        return [path for path in self.files if path.suffix.lower() in IMAGE_SUFFIXES]

    def get_subtree(self, directory: Path) -> SourceTree:
        """Return the tree of `directory`, which is empty if that does not exist."""
        return SourceTree(directory, self._excluded_directory)

    def find_files(self, name: str) -> list[Path]:
        """Return the files called `name` in any letter case, the shallowest first."""
        return _select_paths(self.files, name)

    def find_directories(self, name: str) -> list[Path]:
        """Return the directories called `name`, or else ending in it, the shallowest first."""
        directories = [directory for directory, _ in self._listing]
        return _select_paths(directories, name) or _select_paths(directories, name, is_suffix=True)

    def require_file(self, name: str) -> Path:
        """Return the first of `find_files(name)`, or raise `DatasetError`."""
        return self._require_first(self.find_files(name), name)

    def require_subtree(self, name: str) -> SourceTree:
        """Return the tree of the first of `find_directories(name)`, or raise `DatasetError`."""
        return self.get_subtree(self._require_first(self.find_directories(name), name))

    def find_image(self, *names: str, base_directory: Path | None = None) -> Path | None:
        """Return the image that the first matching one of `names` refers to.

        Args:
            names: As for `FileIndex.find`. The suffix may differ, since sets are often converted.
            base_directory: As for `FileIndex.find`.

        Raises:
            DatasetError: The name fits several images.
        """
        for name in names:
            stem, suffix = posixpath.splitext(name)
            matches = self._image_index.find(name, base_directory)
            if not matches and suffix.lower() in IMAGE_SUFFIXES:
                matches = self._image_index.find(stem)
            if len(matches) > 1:
                raise DatasetError(
                    f"{self.root}: '{name}' could be {matches[0]} or {matches[1]}; "
                    "name the right directory with --images"
                )
            if matches:
                return Path(matches[0])
        return None

    def get_item_name(self, path: Path) -> str:
        """Return the path of one of `files` below the root, without its suffix."""
        return path.relative_to(self.root).with_suffix("").as_posix()

    @cached_property
    def _image_index(self) -> FileIndex:
        return FileIndex(self.images)

    @cached_property
    def _listing(self) -> list[tuple[Path, list[str]]]:
        return list(self._walk(self.root, {self._excluded_directory} - {self.root.resolve()}))

    def _walk(self, directory: Path, visited: set[Path | None]) -> Iterator[tuple[Path, list[str]]]:
        """Yield each directory with its file names, following each symbolic link once."""
        if directory.resolve() in visited or not directory.is_dir():
            return
        visited.add(directory.resolve())
        with os.scandir(directory) as iterator:
            entries = sorted(
                (entry.name, entry.is_dir()) for entry in iterator if not entry.name.startswith(".")
            )
        yield directory, [name for name, is_directory in entries if not is_directory]
        for name, is_directory in entries:
            if is_directory and name != ARCHIVE_METADATA_DIRECTORY:
                yield from self._walk(directory / name, visited)

    def _require_first(self, paths: list[Path], name: str) -> Path:
        if not paths:
            raise DatasetError(f"{self.root}: has no '{name}'")
        return paths[0]


class ImportSource:
    """The arguments of a reader.

    Args:
        path: The download's directory, or an annotation file.
        image_directory: Where the images are, if they are not with the labels.
        output_directory: The data set that is being written.

    Attributes:
        tree: The directory `path`, or the one that contains the file `path`.
        images: The tree of `image_directory`, or else `tree`.
        missing_images: A message for each listed image that `locate_image` did not find.
    """

    def __init__(self, path: Path, image_directory: Path | None, output_directory: Path):
        self.path = path
        self.has_image_directory = image_directory is not None
        self.tree = SourceTree(path if path.is_dir() else path.parent, output_directory)
        self.images = self.tree.get_subtree(image_directory) if image_directory else self.tree
        self.missing_images: list[str] = []

    def list_json_files(self) -> list[Path]:
        """Return `path` if it is a file, or else the JSON files below it."""
        if self.path.is_file():
            return [self.path]
        return [path for path in self.tree.files if path.suffix.lower() == ".json"]

    def select_images(self, directory_name: str, parent: SourceTree | None = None) -> SourceTree:
        """Return the image directory if one was given, or else that subtree of `parent`."""
        if self.has_image_directory:
            return self.images
        return (parent or self.tree).require_subtree(directory_name)

    def locate_image(
        self, tree: SourceTree, *names: str, location: str, base_directory: Path | None = None
    ) -> Path | None:
        """Return `tree.find_image(*names)`, noting the `location` of an image that is missing."""
        path = tree.find_image(*names, base_directory=base_directory)
        if path is None:
            self.missing_images.append(f"{location}: no image '{names[-1]}' in {tree.root}")
        return path


def _select_paths(paths: list[Path], name: str, *, is_suffix: bool = False) -> list[Path]:
    compare = str.endswith if is_suffix else str.__eq__
    expected_name = normalize_name(name)
    matches = (path for path in paths if compare(normalize_name(path.name), expected_name))
    return sorted(matches, key=lambda path: len(path.parts))
