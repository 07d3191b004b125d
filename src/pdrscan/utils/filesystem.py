"""Atomic file writes and directory locks."""

import json
import os
import signal
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pdrscan.core.errors import DirectoryLockedError

type PathLike = str | os.PathLike[str]

LOCK_FILE = ".lock"
INTERNAL_FILE_PREFIX = ".pdrscan"  # Records, locks and temporary files, which are never inputs.
TEMPORARY_PREFIX = f"{INTERNAL_FILE_PREFIX}-part-"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it exclusively. The lock ends with the process.

    Raises:
        DirectoryLockedError: Another process or thread holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILE, timeout=0).acquire()
    except Timeout as error:
        raise DirectoryLockedError(f"{directory}: another pdrscan is writing here") from error
    with lock:
        yield


def is_directory_locked(directory: Path) -> bool:
    """Return whether a process holds `lock_directory(directory)`."""
    try:
        with lock_directory(directory):
            return False
    except DirectoryLockedError:
        return True


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Some writers choose the format by suffix.
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix[:16]}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def is_temporary_file(name: str) -> bool:
    """Return whether the file name `name` is that of an unfinished `write_atomically`."""
    return name.startswith(TEMPORARY_PREFIX)


def delete_temporary_files(directory: Path) -> None:
    """Delete what killed `write_atomically` calls left in `directory`, which must be locked."""
    for path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Write `content` atomically. If `durable`, return only once it would survive a power cut."""
    new_directories = [parent for parent in path.parents if durable and not parent.exists()]
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        if durable:
            _sync_to_disk(temporary_path, os.O_RDWR)
    if durable and os.name == "posix":  # Windows cannot open a directory.
        for changed_path in (path, *new_directories):
            _sync_to_disk(changed_path.parent, os.O_RDONLY)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, escaping the surrogates of undecodable file names."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    """Write `value` atomically as indented JSON."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def remove_empty_parents(root: Path, relative_path: str) -> None:
    """Remove the empty directories between `root` and `root / relative_path`."""
    with suppress(OSError):  # The first directory that is not empty ends the loop.
        for parent in Path(relative_path).parents[:-1]:
            (root / parent).rmdir()


def is_open_for_writing(path: str) -> bool:
    """Return whether a process has the file open for writing; False where that is unknown.

    Only Linux can tell, and only for a file of the same user: it then refuses a read lease.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            # A broken lease sends a signal. The default, SIGIO, would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _sync_to_disk(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
