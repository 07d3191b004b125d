"""The rule for matching a name in a table to a file."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from pdrscan.utils.filesystem import PathLike

MAX_MATCH_COUNT = 2  # enough to report an ambiguity


def fold_name(name: str) -> str:
    """Return `name` without differences of letter case, Unicode form or slash direction."""
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")


class FileIndex:
    """Finds files by the names that tables give them, in constant time per name.

    Args:
        paths: The files, absolute or relative to the working directory.
    """

    def __init__(self, paths: Iterable[PathLike]):
        self._paths = {os.path.abspath(path): os.fspath(path) for path in paths}
        self._folded_paths = {path: fold_name(path) for path in self._paths}
        self._paths_by_tail: dict[tuple[int, bool], dict[str, list[str]]] = {}

    def find(self, name: str, base_directory: PathLike | None = None) -> list[str]:
        """Return the files that `name` refers to.

        The first rule that fits a file applies: `name` is its exact path from `base_directory`;
        `name` is the end of its path, with its suffix or else without, ignoring letter case,
        Unicode form and slash direction.

        Args:
            name: A path, the end of a path, or a file name.
            base_directory: The directory of the table, if exact paths start there.

        Returns:
            Paths as they were given to the index: none, one, or two if `name` is ambiguous.
        """
        if base_directory is not None:
            exact_path = os.path.abspath(os.path.join(base_directory, name.replace("\\", "/")))
            if exact_path in self._paths:
                return [self._paths[exact_path]]
        tail = posixpath.normpath(fold_name(name))
        for has_suffix in (True, False):
            if matches := self._get_tail_index(tail.count("/") + 1, has_suffix).get(tail):
                return [self._paths[path] for path in matches]
        return []

    def _get_tail_index(self, part_count: int, has_suffix: bool) -> dict[str, list[str]]:
        """Return the paths by their last `part_count` parts, indexing them on first use."""
        if (part_count, has_suffix) not in self._paths_by_tail:
            index: dict[str, list[str]] = defaultdict(list)
            for path, folded_path in self._folded_paths.items():
                key = folded_path if has_suffix else posixpath.splitext(folded_path)[0]
                matches = index["/".join(key.split("/")[-part_count:])]
                if len(matches) < MAX_MATCH_COUNT:
                    matches.append(path)
            self._paths_by_tail[part_count, has_suffix] = index
        return self._paths_by_tail[part_count, has_suffix]
