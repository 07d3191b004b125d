"""All-or-nothing changes to the files of a data set.

Files are staged in a hidden directory. Writing the journal there is the commit: a process killed
earlier has changed nothing, and one killed later is completed by whoever opens the data set next.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.core.schema import read_versioned_json
from pdrscan.utils.filesystem import lock_directory, write_json
from pdrscan.utils.ownership import delete_owned_file, preserve_edited_file

STAGING_DIRECTORY = ".pdrscan-import"
JOURNAL_FILE = "journal.json"
JOURNAL_FORMAT_VERSION = 1


class Transaction:
    """Collects changes, which `open_transaction` applies in their order.

    Each change names the SHA-256 that the file is expected to have, or "" if none should exist.
    A file with other content is kept, renamed to `STEM.edited-N.SUFFIX`.
    """

    def __init__(self, root: Path):
        self.root = root
        self.changes: list[tuple[str, str | None, str]] = []  # target, staged file, expected hash

    def create_staging_path(self) -> Path:
        """Return a new path for a staged file. This is thread-safe."""
        return self.root / STAGING_DIRECTORY / uuid.uuid4().hex

    def stage(self, content: bytes) -> Path:
        """Write a staged file and return its path. This is thread-safe."""
        staged_path = self.create_staging_path()
        staged_path.write_bytes(content)
        return staged_path

    def put(self, path: Path, staged_path: Path, expected_sha256: str = "") -> None:
        """Move `staged_path` to `path` on commit."""
        self.changes.append((self._get_name(path), staged_path.name, expected_sha256))

    def delete(self, path: Path, expected_sha256: str) -> None:
        """Delete `path` on commit."""
        self.changes.append((self._get_name(path), None, expected_sha256))

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


@contextmanager
def open_transaction(root: Path) -> Iterator[Transaction]:
    """Lock the data set directory `root`, and commit the block's changes unless it raises.

    Raises:
        DirectoryLockedError: Another process is changing the data set.
    """
    staging_directory = root / STAGING_DIRECTORY
    with lock_directory(root):
        _apply_journal(root)
        staging_directory.mkdir()
        try:
            transaction = Transaction(root)
            yield transaction
            journal = {"format_version": JOURNAL_FORMAT_VERSION, "changes": transaction.changes}
            write_json(staging_directory / JOURNAL_FILE, journal)
        finally:
            _apply_journal(root)


def recover_transaction(root: Path) -> None:
    """Complete a transaction on the data set `root` that was interrupted after its commit."""
    if (root / STAGING_DIRECTORY / JOURNAL_FILE).exists():
        with lock_directory(root):
            _apply_journal(root)


def _apply_journal(root: Path) -> None:
    """Apply the journal, if there is one, and remove the staging directory. This is idempotent."""
    staging_directory = root / STAGING_DIRECTORY
    journal_path = staging_directory / JOURNAL_FILE
    if journal_path.exists():
        journal = read_versioned_json(journal_path, JOURNAL_FORMAT_VERSION, DatasetError)
        for name, staged_name, expected_sha256 in journal["changes"]:
            if any(
                Path(part).anchor or ".." in Path(part).parts for part in (name, staged_name or "")
            ):
                raise DatasetError(f"{journal_path}: '{name}' is outside the data set")
            if staged_name is None:
                delete_owned_file(root / name, expected_sha256)
            elif (staging_directory / staged_name).exists():
                preserve_edited_file(root / name, expected_sha256)
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / staged_name).replace(root / name)
        journal_path.unlink()
    if staging_directory.exists():
        shutil.rmtree(staging_directory)
