"""Creating a run's database, or migrating it from format version 1.

Version 1 identified an image by its path and kept uploads in `reviews.sqlite`. The migration is
one transaction on `run.sqlite`, so a kill leaves version 1 intact. Readings are not rewritten.
"""

import json
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from pdrscan.core.annotations import Reading
from pdrscan.core.errors import PdrscanError
from pdrscan.core.labels import Laterality
from pdrscan.core.result import Flag, ImageMetadata, Result
from pdrscan.core.run_layout import (
    PATIENTS_FILE,
    REPORT_FILE,
    REPORT_IMAGES_DIRECTORY,
    RESULTS_FILE,
    REVIEW_DATABASE_FILE,
    RUN_DATABASE_FILE,
    UPLOADS_DIRECTORY,
)
from pdrscan.imaging.io.reader import read_metadata
from pdrscan.screening.manifest import Manifest
from pdrscan.screening.patient_metadata import IdentityResolver
from pdrscan.storage.connection import connect
from pdrscan.storage.identity_store import replace_manifest, resolve_identities
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.storage.run_database import RunDatabase, open_run_database
from pdrscan.storage.run_directory import (
    OWNER_COMMAND,
    RunRecord,
    edit_run,
    lock_summaries,
    read_run_record,
    write_run_record,
)
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.hashing import compute_file_id, compute_key, try_compute_sha256
from pdrscan.utils.ownership import record_outputs

VERSION_1_SUMMARY_FILES = (RESULTS_FILE, PATIENTS_FILE, REPORT_FILE)
REPORT_IMAGE_NAME = re.compile(r"[0-9a-f]{20}\.(jpg|svg|png)")
# How many directories above the run are searched for inputs that moved together with it.
MAX_RELOCATION_DEPTH = 3

type Version1Entry = dict[str, Any]


def prepare_run_database(directory: Path) -> None:
    """Bring the run in `directory` to the current format.

    Raises:
        RunError: `directory` is not a run, is damaged, or a newer pdrscan wrote it.
    """
    read_run_record(directory)
    if (directory / RUN_DATABASE_FILE).exists():
        with open_run_database(directory) as database:
            if database.is_current_format():
                return
    with lock_summaries(directory), edit_run(directory) as database:
        if database.is_current_format():
            return
        record = read_run_record(directory)
        if record.format_version == 1:
            record_outputs(directory, OWNER_COMMAND, VERSION_1_SUMMARY_FILES, adopt=True)
            # From here on release 0.1.0 refuses the run, whose tables it would not find.
            record = write_run_record(directory, record)
        entries = _convert_entries(database, record)
        database.create_tables()
        if entries:
            _store_entries(database, entries)
            _remember_manifest(database, record, entries)
        database.connection.execute("DROP TABLE IF EXISTS screened")


def list_version_1_files(database: RunDatabase) -> set[str]:
    """Return the relative paths of the outputs and uploads of a version 1 run."""
    paths = {*VERSION_1_SUMMARY_FILES, *_list_report_images(database.directory)}
    for _, stored in _read_screened_rows(database):
        paths.update(stored["files"])
    paths.update(map(_get_upload_path, _read_uploads(database.directory)))
    return paths


def _convert_entries(database: RunDatabase, record: RunRecord) -> list[RunEntry]:
    directory = database.directory
    readings_by_key = defaultdict(list)
    for reading in ReviewDatabase(directory).list_readings():
        readings_by_key[reading.key].append(reading)

    def convert_screened_row(row: tuple[int | None, Version1Entry]) -> RunEntry:
        position, stored = row
        entry = _convert_entry(
            stored, record, _find_file(stored["path"], directory), Origin.SCREEN, position
        )
        return _verify_content(entry, stored, record, readings_by_key[entry.key])

    entries = list(map_in_threads(convert_screened_row, _read_screened_rows(database)))
    for stored in _read_uploads(directory):
        upload_path = _get_upload_path(stored)
        path = str(directory / upload_path)
        entry = _convert_entry(stored, record, path, Origin.UPLOAD, len(entries))
        entries.append(replace(entry, name=entry.result.image, output_name=upload_path))
    return entries


def _convert_entry(
    stored: Version1Entry, record: RunRecord, path: str, origin: Origin, position: int | None
) -> RunEntry:
    result = Result.from_dict(stored["result"])
    sha256 = "" if result.flag == Flag.SKIPPED else try_compute_sha256(path)
    # Version 1 stored the identity without its source. One that the file name does not give
    # came from tags or a manifest, which may both be gone, so it is kept as metadata.
    metadata = read_metadata(Path(path))
    own_patient, own_eye = stored["own_identity"]
    if metadata.patient != own_patient:
        metadata = ImageMetadata()
    is_from_file_name = PurePath(stored["path"]).name.startswith(own_patient)
    if not is_from_file_name or (result.patient, result.eye) != (own_patient, own_eye):
        eye = Laterality(result.eye) if result.eye else None
        metadata = replace(metadata, patient=result.patient, eye=eye)
    name = stored["name"].replace(os.sep, "/")
    return RunEntry(
        key=stored["key"],
        origin=origin,
        position=position,
        sha256=sha256,
        size=os.path.getsize(path) if sha256 else 0,
        path=path,
        name=name,
        output_name=name,
        file_id=compute_file_id(path),
        model_sha256=record.model.sha256,
        masks=stored["masks"],
        dicom=stored["dicom"],
        files=[file.replace(os.sep, "/") for file in stored["files"]],
        metadata=metadata,
        result=replace(result, patient="", eye=""),
    )


def _verify_content(
    entry: RunEntry, stored: Version1Entry, record: RunRecord, readings: list[Reading]
) -> RunEntry:
    """Return `entry` with the best available hash of the content that version 1 screened."""
    with suppress(OSError):
        status = os.stat(entry.path)
        for path in (stored["path"], os.path.realpath(stored["path"])):
            file_stat = path, status.st_size, status.st_mtime_ns
            if compute_key(file_stat, status.st_ctime_ns) == stored["signature"]:
                return entry
    # The file was copied, replaced or removed. A reading has the hash of what its grader saw.
    hashes = [
        reading.sha256 for reading in readings if reading.at >= record.started or not entry.sha256
    ]
    return replace(entry, sha256=hashes[0] if hashes else entry.sha256, is_unverified=True)


def _find_file(stored_path: str, run_directory: Path) -> str:
    """Return `stored_path`, or the longest end of it that exists below a parent of the run."""
    if os.path.lexists(stored_path):
        return stored_path
    parts = PurePath(stored_path).parts
    roots = [run_directory, *run_directory.parents[:MAX_RELOCATION_DEPTH]]
    candidates = (root.joinpath(*parts[start:]) for start in range(1, len(parts)) for root in roots)
    return next((str(path) for path in candidates if os.path.isfile(path)), stored_path)


def _store_entries(database: RunDatabase, entries: list[RunEntry]) -> None:
    for path in _list_report_images(database.directory):
        database.record_file(path, "", None)  # No entry has this key, so leftovers are deleted.
    for entry in sorted(entries, key=lambda entry: entry.is_listed):
        database.put_entry(entry)
        for path in entry.files:
            database.record_file(path, entry.key, None)


def _remember_manifest(database: RunDatabase, record: RunRecord, entries: list[RunEntry]) -> None:
    """Store the run's manifest, with its rows tied to the listed images, if it is readable."""
    if record.settings.manifest:
        path = os.path.join(record.settings.working_directory, record.settings.manifest)
        with suppress(PdrscanError):
            manifest = Manifest.from_file(Path(_find_file(path, database.directory)))
            listed_entries = [entry for entry in entries if entry.is_listed]
            resolve_identities(IdentityResolver(manifest=manifest, pattern=None), listed_entries)
            replace_manifest(database, manifest)


def _read_screened_rows(database: RunDatabase) -> list[tuple[int | None, Version1Entry]]:
    if not _has_table(database.connection, "screened"):
        return []
    rows = database.connection.execute("SELECT position, entry FROM screened").fetchall()
    return [(position, json.loads(text)) for position, text in rows]


def _read_uploads(directory: Path) -> list[Version1Entry]:
    if not (directory / REVIEW_DATABASE_FILE).exists():
        return []
    with connect(directory / REVIEW_DATABASE_FILE) as connection:
        if not _has_table(connection, "dropped"):
            return []
        return [json.loads(text) for (text,) in connection.execute("SELECT entry FROM dropped")]


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())


def _get_upload_path(stored: Version1Entry) -> str:
    return f"{UPLOADS_DIRECTORY}/{stored['key']}/{stored['result']['image']}"


def _list_report_images(directory: Path) -> Iterator[str]:
    for path in directory.glob(f"{REPORT_IMAGES_DIRECTORY}/??/*"):
        if REPORT_IMAGE_NAME.fullmatch(path.name) and path.name.startswith(path.parent.name):
            yield path.relative_to(directory).as_posix()
