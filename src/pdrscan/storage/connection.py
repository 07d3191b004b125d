"""SQLite connections that several processes can hold on one file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pdrscan.core.errors import RunError

BUSY_TIMEOUT_SECONDS = 120


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open `path`, and commit if the block raises no exception.

    The rollback journal is used, because a write-ahead log does not work on a network share.

    Raises:
        RunError: SQLite reports an error.
    """
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as connection, connection:
            yield connection
    except sqlite3.Error as error:
        raise RunError(f"{path}: {error}") from error


def get_format_version(connection: sqlite3.Connection) -> int:
    """Return the database's `user_version`, which is 0 until it is set."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
