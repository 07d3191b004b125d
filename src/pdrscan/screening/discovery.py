"""Discovery of every file below the paths that a user names, each once."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from pdrscan.core.errors import PdrscanError
from pdrscan.core.run_layout import RUN_RECORD_FILE
from pdrscan.screening.jobs import InputFile
from pdrscan.utils.filesystem import INTERNAL_FILE_PREFIX
from pdrscan.utils.hashing import compute_key

# File systems allow 255 bytes; the rest is for suffixes such as `.seg.edited-1.dcm`.
MAX_OUTPUT_NAME_BYTES = 232
TRUNCATED_NAME_BYTES = 200

# Returns the relative paths of the files that the run in a directory owns.
type RunFileLister = Callable[[Path], Collection[str]]


def find_inputs(paths: Iterable[Path], list_run_files: RunFileLister) -> list[str]:
    """Return the `image` of each file that `discover_files` finds."""
    return [file.image for file in discover_files(paths, list_run_files)]


def discover_files(paths: Iterable[Path], list_run_files: RunFileLister) -> list[InputFile]:
    """Return the files below `paths`, and whatever cannot be opened, which needs an `error` row.

    Args:
        paths: Files and directories.
        list_run_files: Names the outputs of each run found below `paths`, which are not inputs.

    Raises:
        PdrscanError: None of `paths` exists, or they hold no file.
    """
    paths = list(paths)
    description = ", ".join(map(str, paths)) or "no path given"
    existing_paths = [path for path in paths if os.path.lexists(path)]
    if not existing_paths:
        raise PdrscanError(f"{description}: no such file or directory")
    common_root = os.path.commonpath([_get_input_directory(path) for path in existing_paths])
    visited_directories: set[str] = set()
    files: dict[str, InputFile] = {}
    for path in paths:
        input_directory = _get_input_directory(path)
        for image in walk_files(str(path), list_run_files, visited_directories):
            file = describe_file(image, input_directory, common_root)
            files.setdefault(file.path, file)
    if not files:
        raise PdrscanError(f"{description}: no files to screen")
    return list(files.values())


def describe_file(image: str, input_directory: str, common_root: str | None = None) -> InputFile:
    """Return the names of the file `image`.

    Args:
        image: The path as the user gave it.
        input_directory: The absolute directory in which it was found.
        common_root: The absolute directory that holds all inputs; by default, `input_directory`.
    """
    path = os.path.abspath(image)
    output_name = _get_relative_name(path, common_root or input_directory)
    parent, separator, file_name = output_name.rpartition("/")
    if len(encoded_name := os.fsencode(file_name)) > MAX_OUTPUT_NAME_BYTES:
        prefix = encoded_name[:TRUNCATED_NAME_BYTES].decode(errors="ignore")
        output_name = f"{parent}{separator}{prefix}~{compute_key(file_name)}"
    name = _get_relative_name(path, input_directory)
    return InputFile(image=image, path=path, name=name, output_name=output_name)


def walk_files(
    path: str,
    list_run_files: RunFileLister,
    visited_directories: set[str],
    excluded_paths: Collection[str] = (),
) -> Iterator[str]:
    """Yield `path` if it is not a directory that can be listed, else the files below it in order.

    Args:
        path: The starting point.
        list_run_files: Names the outputs of each run found, which are not yielded.
        visited_directories: Real paths that are not entered again. It is updated in place.
        excluded_paths: Paths that are not yielded.
    """
    try:
        with os.scandir(path) as iterator:
            children = sorted(iterator, key=lambda child: child.name)
    except OSError:
        yield path
        return
    real_path = os.path.realpath(path)
    if real_path in visited_directories:
        return
    visited_directories.add(real_path)
    if any(child.name == RUN_RECORD_FILE for child in children):
        run_files = (name.replace("/", os.sep) for name in list_run_files(Path(path)))
        excluded_paths = {*excluded_paths, *(os.path.join(path, name) for name in run_files)}
    for child in children:
        if child.name.startswith(INTERNAL_FILE_PREFIX) or child.path in excluded_paths:
            continue
        if child.is_file(follow_symlinks=False):
            yield child.path
        else:
            yield from walk_files(child.path, list_run_files, visited_directories, excluded_paths)


def _get_input_directory(path: Path) -> str:
    return os.path.abspath(path if os.path.isdir(path) else path.parent)


def _get_relative_name(path: str, directory: str) -> str:
    return path.removeprefix(os.path.join(directory, "")).replace(os.sep, "/")
