"""`reviews.sqlite`: graders' readings, append-only, and apart from what a rerun rewrites."""

import json
import sqlite3
from collections import defaultdict
from pathlib import Path

from pdrscan.core.annotations import Reading, find_grader_reading
from pdrscan.core.errors import PdrscanError, RunError
from pdrscan.core.run_layout import REVIEW_DATABASE_FILE
from pdrscan.core.schema import check_format_version
from pdrscan.storage.connection import connect, get_format_version

FORMAT_VERSION = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS readings (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, reading TEXT NOT NULL
);
CREATE TRIGGER IF NOT EXISTS no_update BEFORE UPDATE ON readings
    BEGIN SELECT RAISE(ABORT, 'append-only'); END;
CREATE TRIGGER IF NOT EXISTS no_delete BEFORE DELETE ON readings
    BEGIN SELECT RAISE(ABORT, 'append-only'); END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
SHA256_EXPRESSION = "json_extract(reading, '$.sha256')"


class StaleReadingError(PdrscanError):
    """The grader has saved this image elsewhere since the page loaded it."""


class ReviewDatabase:
    """A run's readings. Each call has its own connection, so threads and processes can share it.

    The file is created by the first `add_reading`. Every method raises `RunError` if the file is
    damaged or a newer pdrscan wrote it.
    """

    def __init__(self, run_directory: Path):
        self.path = run_directory / REVIEW_DATABASE_FILE

    def add_reading(self, reading: Reading, replaces: int | None) -> int:
        """Append `reading` and return its id.

        Args:
            reading: The reading. Its `id` is ignored.
            replaces: The id of the grader's reading that the page showed, or None.

        Raises:
            StaleReadingError: The grader's current reading is not `replaces`.
        """
        with connect(self.path) as connection:
            if not self._has_tables(connection):
                connection.executescript(SCHEMA)
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(
                f"CREATE INDEX IF NOT EXISTS by_sha256 ON readings ({SHA256_EXPRESSION})"
            )
            history = _select_readings(connection, f"{SHA256_EXPRESSION} = ?", reading.sha256)
            current = find_grader_reading(history, reading.grader, reading.mode)
            if current and current.id != replaces:
                raise StaleReadingError(
                    f"{current.grader} saved this photograph in another tab at {current.at}"
                )
            values = reading.key, json.dumps(reading.model_dump(exclude={"id"}))
            cursor = connection.execute("INSERT INTO readings VALUES (NULL, ?, ?)", values)
            return cursor.lastrowid or 0

    def get_history(self, sha256: str) -> list[Reading]:
        """Return every reading of the image content `sha256`, oldest first."""
        return self._find_readings(f"{SHA256_EXPRESSION} = ?", sha256)

    def get_histories(self) -> dict[str, list[Reading]]:
        """Return every reading, oldest first, by the SHA-256 of its image."""
        histories = defaultdict(list)
        for reading in self.list_readings():
            histories[reading.sha256].append(reading)
        return dict(histories)

    def list_readings(self, after_id: int = 0) -> list[Reading]:
        """Return the readings whose id is greater than `after_id`, oldest first."""
        return self._find_readings("id > ?", after_id)

    def _find_readings(self, condition: str, value: object) -> list[Reading]:
        if not self.path.exists():
            return []
        with connect(self.path) as connection:
            has_tables = self._has_tables(connection)
            return _select_readings(connection, condition, value) if has_tables else []

    def _has_tables(self, connection: sqlite3.Connection) -> bool:
        version = get_format_version(connection)
        check_format_version(self.path, version, FORMAT_VERSION, RunError)
        return version > 0


def _select_readings(
    connection: sqlite3.Connection, condition: str, value: object
) -> list[Reading]:
    query = f"SELECT id, reading FROM readings WHERE {condition} ORDER BY id"
    readings = []
    for reading_id, text in connection.execute(query, [value]).fetchall():
        stored = json.loads(text)
        # The path bypasses validation, which refuses text that is not valid Unicode.
        reading = Reading.model_validate(stored | {"id": reading_id, "path": ""})
        readings.append(reading.model_copy(update={"path": stored["path"]}))
    return readings
