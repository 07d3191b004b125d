"""`run.sqlite`: results are stored as they arrive, so that a killed run loses nothing."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pdrscan.core.errors import RunError
from pdrscan.core.run_layout import RUN_DATABASE_FILE
from pdrscan.core.schema import check_format_version
from pdrscan.storage.connection import connect, get_format_version
from pdrscan.storage.run_entry import Origin, RunEntry

FORMAT_VERSION = 2
# Paths are BLOBs, because they need not be valid Unicode.
SCHEMA = (
    """CREATE TABLE entries (
        key TEXT PRIMARY KEY,
        position INTEGER,
        revision INTEGER NOT NULL,  -- increases with each write to any entry
        origin TEXT NOT NULL,
        sha256 TEXT NOT NULL,
        cache_key TEXT NOT NULL,
        name BLOB NOT NULL,
        output_name BLOB,           -- NULL without masks and DICOM results
        entry TEXT NOT NULL         -- JSON
    )""",
    "CREATE INDEX entries_by_position ON entries (position, key, revision)",
    "CREATE INDEX entries_by_sha256 ON entries (sha256)",
    "CREATE INDEX entries_by_origin ON entries (origin)",
    "CREATE INDEX entries_by_name ON entries (name)",
    "CREATE INDEX entries_by_output_name ON entries (output_name)",
    # The files in the run directory that entries own.
    "CREATE TABLE files (path BLOB PRIMARY KEY, key TEXT NOT NULL, sha256 TEXT)",
    "CREATE INDEX files_by_key ON files (key)",
    # The content of an entry's files while they are unlisted or being renamed.
    """CREATE TABLE stashed_files (
        key TEXT NOT NULL, file_index INTEGER NOT NULL, content BLOB NOT NULL,
        PRIMARY KEY (key, file_index)
    )""",
    "CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class RunDatabase:
    """One connection to a run's database. Writers must hold the run's write lock."""

    def __init__(self, connection: sqlite3.Connection, run_directory: Path):
        self.connection = connection
        self.directory = Path(os.path.abspath(run_directory))

    def is_current_format(self) -> bool:
        """Return False for a new or a version 1 database.

        Raises:
            RunError: A newer pdrscan wrote the database.
        """
        version = get_format_version(self.connection)
        check_format_version(self.directory / RUN_DATABASE_FILE, version, FORMAT_VERSION, RunError)
        return version == FORMAT_VERSION

    def create_tables(self) -> None:
        """Begin a transaction that creates the tables and sets the format version."""
        self.connection.execute("BEGIN IMMEDIATE")
        for statement in SCHEMA:
            self.connection.execute(statement)

    def begin_read(self) -> None:
        """Begin a transaction, so that the following queries see one state."""
        self.connection.execute("BEGIN")

    def commit(self) -> None:
        self.connection.commit()

    def get_state(self, name: str) -> Any:
        """Return the JSON value that `set_state` stored as `name`, or None."""
        rows = self._query("SELECT value FROM state WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_state(self, name: str, value: object) -> None:
        self._query("INSERT OR REPLACE INTO state VALUES (?, ?)", name, json.dumps(value))

    def get_revision(self) -> int:
        """Return a number that increases whenever an entry is written or deleted."""
        return int(self.get_state("revision") or 0)

    def increment_revision(self) -> int:
        revision = self.get_revision() + 1
        self.set_state("revision", revision)
        return revision

    def list_listed_keys(self) -> list[str]:
        """Return the keys of the listed entries, in order of position."""
        query = "SELECT key FROM entries WHERE position IS NOT NULL ORDER BY position, key"
        return self._select_keys(query)

    def get_next_position(self) -> int:
        return int(self._query("SELECT COALESCE(MAX(position), -1) + 1 FROM entries")[0][0])

    def count_unlisted_entries(self) -> int:
        return int(self._query("SELECT COUNT(*) FROM entries WHERE position IS NULL")[0][0])

    def get_entry(self, key: str) -> RunEntry | None:
        return next(iter(self._select_entries("key = ?", key)), None)

    def list_entries(self) -> list[RunEntry]:
        """Return all entries, listed or not."""
        return self._select_entries("TRUE")

    def list_entries_since(self, revision: int) -> list[RunEntry]:
        """Return the listed entries that were written after `revision`."""
        clause = "key IN (SELECT key FROM entries WHERE position IS NOT NULL AND revision > ?)"
        return self._select_entries(clause, revision)

    def find_outdated_entries(self, cache_key: str) -> list[RunEntry]:
        """Return the listed entries that have a content hash, and another key than `cache_key`."""
        clause = "+position IS NOT NULL AND sha256 != '' AND cache_key != ?"
        return self._select_entries(clause, cache_key)

    def find_entries_by_origin(self, origin: Origin) -> list[RunEntry]:
        return self._select_entries("origin = ?", origin)

    def find_entries_by_sha256(self, sha256: str) -> list[RunEntry]:
        return self._select_entries("sha256 = ?", sha256) if sha256 else []

    def find_entries_by_name(self, name: str) -> list[RunEntry]:
        return self._select_entries("name = ?", os.fsencode(name))

    def find_entries_by_output_name(self, output_name: str) -> list[RunEntry]:
        """Return the listed entries whose masks or DICOM results have `output_name`."""
        clause = "output_name = ? AND +position IS NOT NULL"
        return self._select_entries(clause, os.fsencode(output_name))

    def put_entry(self, entry: RunEntry) -> None:
        self._query(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            entry.key,
            entry.position,
            self.increment_revision(),
            entry.origin,
            entry.sha256,
            entry.cache_key,
            os.fsencode(entry.name),
            os.fsencode(entry.output_name) if entry.has_named_outputs else None,
            entry.as_json(str(self.directory)),
        )

    def delete_entry(self, key: str) -> None:
        self._query("DELETE FROM entries WHERE key = ?", key)
        self.delete_stashed_files(key)
        self.increment_revision()

    def record_file(self, path: str, key: str, sha256: str | None) -> None:
        """Record that the entry `key` owns the file at the relative `path`."""
        self._query("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", os.fsencode(path), key, sha256)

    def get_recorded_files(self, key: str) -> dict[str, str | None]:
        """Return the SHA-256 of each file that the entry `key` owns, by relative path."""
        rows = self._query("SELECT path, sha256 FROM files WHERE key = ?", key)
        return {os.fsdecode(path): sha256 for path, sha256 in rows}

    def list_recorded_paths(self) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._query("SELECT path FROM files")]

    def delete_file_records(self, key: str) -> None:
        self._query("DELETE FROM files WHERE key = ?", key)

    def find_keys_with_obsolete_files(self) -> list[str]:
        """Return the keys whose recorded files belong to no listed entry or are also stashed."""
        return self._select_keys(
            """SELECT DISTINCT key FROM files
            WHERE key NOT IN (SELECT key FROM entries WHERE position IS NOT NULL)
            OR key IN (SELECT key FROM stashed_files)"""
        )

    def find_listed_keys_with_stashed_files(self) -> list[str]:
        return self._select_keys(
            """SELECT DISTINCT key FROM stashed_files
            WHERE key IN (SELECT key FROM entries WHERE position IS NOT NULL)"""
        )

    def stash_file(self, key: str, file_index: int, content: bytes) -> None:
        """Store the content of `RunEntry.files[file_index]`."""
        statement = "INSERT OR IGNORE INTO stashed_files VALUES (?, ?, ?)"
        self._query(statement, key, file_index, content)

    def get_stashed_files(self, key: str) -> dict[int, bytes]:
        return dict(self._query("SELECT file_index, content FROM stashed_files WHERE key = ?", key))

    def delete_stashed_files(self, key: str) -> None:
        self._query("DELETE FROM stashed_files WHERE key = ?", key)

    def _select_entries(self, condition: str, *values: object) -> list[RunEntry]:
        rows = self._query(f"SELECT entry FROM entries WHERE {condition}", *values)
        return [RunEntry.from_json(text, str(self.directory)) for (text,) in rows]

    def _select_keys(self, statement: str) -> list[str]:
        return [key for (key,) in self._query(statement)]

    def _query(self, statement: str, *values: object) -> list[Any]:
        # Fetching every row at once releases the read lock, which would block other processes.
        return self.connection.execute(statement, values).fetchall()


@contextmanager
def open_run_database(run_directory: Path) -> Iterator[RunDatabase]:
    """Connect to the run's database, and commit if the block raises no exception."""
    with connect(run_directory / RUN_DATABASE_FILE) as connection:
        yield RunDatabase(connection, run_directory)
