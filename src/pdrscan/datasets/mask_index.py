"""Matching the files under `masks/<lesion>/` to a table's images."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pdrscan.datasets.layout import IMAGES_DIRECTORY, MASKS_DIRECTORY
from pdrscan.datasets.lesion_names import normalize_lesion_name
from pdrscan.utils.file_index import fold_name

type _NameKey = tuple[bool, str]  # whether the name is case-folded, and the name


class MaskIndex:
    """The mask files of a data set, listed once.

    Args:
        root: The data set directory.
        images: The `image` cell of every row.

    Attributes:
        directories: The mask directories of each normalized lesion name. `NVD` and `NVE` are
            both directories of `nv`.
        unmatched_paths: Mask files that belong to no image.
    """

    def __init__(self, root: Path, images: Sequence[str]):
        self.directories: dict[str, list[Path]] = {}
        self.unmatched_paths: list[Path] = []
        self._paths: dict[tuple[str, str], list[Path]] = defaultdict(list)
        stem_counts = Counter(map(get_stem, set(images)))
        folded_stem_counts = Counter(fold_name(stem) for stem in stem_counts.elements())
        # The images that a file name can belong to, each with the rank of that name among its own.
        self._claims: dict[_NameKey, list[tuple[str, int]]] = defaultdict(list)
        for image in dict.fromkeys(images):
            stem = get_stem(image)
            names = _iter_mask_names(image, is_stem_unique=stem_counts[stem] == 1)
            # Letter case is ignored unless it is all that tells two images apart.
            can_fold = folded_stem_counts[fold_name(stem)] == stem_counts[stem]
            for rank, name in enumerate(names):
                self._claims[can_fold, fold_name(name) if can_fold else name].append((image, rank))
        for directory in sorted(root.glob(f"{MASKS_DIRECTORY}/[!.]*/")):
            self._index_directory(directory)
        self._claims.clear()

    def get_paths(self, image: str, lesion: str) -> Sequence[Path]:
        """Return the mask files of `lesion` for the `image` cell: at most one per directory."""
        return self._paths.get((image, lesion), ())

    def _index_directory(self, directory: Path) -> None:
        lesion = normalize_lesion_name(directory.name)
        self.directories.setdefault(lesion, []).append(directory)
        file_names = [
            posixpath.normpath(f"{parent.relative_to(directory).as_posix()}/{name}")
            for parent, _, names in directory.walk(follow_symlinks=True)
            for name in names
            if not name.startswith(".")
        ]
        candidates = defaultdict(list)
        for name in file_names:
            for key in ((False, name), (True, fold_name(name))):
                for image, rank in self._claims.get(key, ()):
                    candidates[image].append((rank, name))
        unmatched_names = set(file_names)
        for image, ranked_names in candidates.items():
            _, name = min(ranked_names)
            self._paths[image, lesion].append(directory / name)
            unmatched_names.discard(name)
        self.unmatched_paths += [directory / name for name in sorted(unmatched_names)]


def get_stem(image: str) -> str:
    """Return the file name in an `image` cell, without its suffix."""
    return posixpath.splitext(posixpath.basename(image))[0]


def get_mask_name(image: str) -> str:
    """Return the usual path of an image's mask, relative to a lesion's directory."""
    return f"{posixpath.splitext(_get_relative_name(image))[0]}.png"


def _get_relative_name(image: str) -> str:
    if image.startswith("/") or ".." in image.split("/"):
        return posixpath.basename(image)
    return posixpath.normpath(image).removeprefix(f"{IMAGES_DIRECTORY}/")


def _iter_mask_names(image: str, is_stem_unique: bool) -> Iterator[str]:
    yield f"{_get_relative_name(image)}.png"
    yield get_mask_name(image)
    if is_stem_unique:
        yield f"{get_stem(image)}.png"
