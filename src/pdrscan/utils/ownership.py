"""File ownership: a command replaces or deletes only files that it recorded as its own.

Each output directory has a hidden record of the command that wrote each file. A file is recorded
before it is written, so that an interrupted command can be repeated, and its SHA-256 is recorded
afterwards, so that a user's later edit is detected and kept.
"""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from pdrscan.core.errors import OutputConflictError
from pdrscan.core.schema import FrozenModel, read_versioned_json
from pdrscan.utils.filesystem import write_json
from pdrscan.utils.hashing import compute_sha256

logger = logging.getLogger(__name__)

OWNERSHIP_FILE = ".pdrscan.json"
OWNERSHIP_LOCK_FILE = ".pdrscan.lock"
FORMAT_VERSION = 1


class _Ownership(FrozenModel):
    command: str
    sha256: str | None = None  # None: being written, or edits are not tracked.


def check_outputs(
    directory: Path, command: str, names: Collection[str], *, adopt: bool = False
) -> None:
    """Check that `command` may write `names`. Nothing is written.

    Args:
        directory: The output directory, which need not exist.
        command: The owner's name.
        names: Paths relative to `directory`.
        adopt: Whether files that no command recorded count as `command`'s. Release 0.1.0 kept no
            record, so a caller that recognizes its output passes True.

    Raises:
        OutputConflictError: One of `names` exists and is not `command`'s.
    """
    if directory.exists() and not directory.is_dir():
        raise OutputConflictError(f"{directory}: the output directory is a file")
    record = _read_record(directory)
    for name in names:
        path, ownership = directory / name, record.get(name)
        is_owned = ownership.command == command if ownership else adopt
        if path.is_dir() or (os.path.lexists(path) and not is_owned):
            author = f"pdrscan {ownership.command}" if ownership else "something else"
            raise OutputConflictError(
                f"{path}: was written by {author} and would be overwritten; "
                "move it or choose another output path"
            )


def record_outputs(
    directory: Path, command: str, names: Collection[str], *, adopt: bool = False
) -> None:
    """Record `names` as `command`'s before they are written, keeping any that a user has edited.

    Arguments and errors are those of `check_outputs`.
    """
    check_outputs(directory, command, names, adopt=adopt)
    with _edit_record(directory) as record:
        for name in names:
            if name in record:
                preserve_edited_file(directory / name, record[name].sha256)
            record[name] = _Ownership(command=command)


@contextmanager
def claim_outputs(
    directory: Path, command: str, names: Collection[str], *, adopt: bool = False
) -> Iterator[None]:
    """Call `record_outputs`, let the block write `names`, then record their hashes.

    Arguments and errors are those of `check_outputs`.
    """
    record_outputs(directory, command, names, adopt=adopt)
    try:
        yield
    finally:
        with _edit_record(directory) as record:
            for name in names:
                if (directory / name).is_file():
                    sha256 = compute_sha256(directory / name)
                    record[name] = _Ownership(command=command, sha256=sha256)
                else:
                    record.pop(name, None)


def list_outputs(directory: Path, command: str) -> list[str]:
    """Return the relative paths that are recorded as `command`'s in `directory`."""
    record = _read_record(directory)
    return [name for name, ownership in record.items() if ownership.command == command]


def delete_outputs(directory: Path, command: str, names: Collection[str] | None = None) -> None:
    """Delete those of `names` that are `command`'s; by default, all of its files."""
    owned_names = set(list_outputs(directory, command))
    if names is not None:
        owned_names &= set(names)
    if owned_names:
        with _edit_record(directory) as record:
            for name in owned_names & record.keys():
                delete_owned_file(directory / name, record.pop(name).sha256)


def delete_owned_file(path: Path, recorded_sha256: str | None) -> None:
    """Delete a recorded file, or rename it if a user has edited it."""
    preserve_edited_file(path, recorded_sha256)
    if path.is_file():
        path.unlink(missing_ok=True)


def preserve_edited_file(path: Path, recorded_sha256: str | None) -> None:
    """Rename `path` to `STEM.edited-N.SUFFIX` if its hash is no longer `recorded_sha256`."""
    if recorded_sha256 is None or not path.is_file() or compute_sha256(path) == recorded_sha256:
        return
    candidates = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    path.rename(backup_path)
    logger.warning("%s: edited since pdrscan wrote it; kept as %s", path, backup_path.name)


def _read_record(directory: Path) -> dict[str, _Ownership]:
    path = directory / OWNERSHIP_FILE
    if not path.exists():
        return {}
    try:
        files = read_versioned_json(path, FORMAT_VERSION, OutputConflictError)["files"]
        return {name: _Ownership.model_validate(value) for name, value in files.items()}
    except (ValueError, KeyError, TypeError) as error:
        raise OutputConflictError(f"{path}: damaged, or not written by pdrscan") from error


@contextmanager
def _edit_record(directory: Path) -> Iterator[dict[str, _Ownership]]:
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / OWNERSHIP_LOCK_FILE):
        record = _read_record(directory)
        yield record
        files = {name: ownership.model_dump() for name, ownership in record.items()}
        write_json(directory / OWNERSHIP_FILE, {"format_version": FORMAT_VERSION, "files": files})
