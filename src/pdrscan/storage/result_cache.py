"""Matching a command's inputs to stored results by content, and storing new results."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from pdrscan.core.result import Flag
from pdrscan.screening.jobs import FinishedJob, InputFile, JobOutput, JobSettings, ScreeningJob
from pdrscan.storage.entry_writer import EntryWriter
from pdrscan.storage.run_database import RunDatabase, open_run_database
from pdrscan.storage.run_directory import edit_run
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.hashing import (
    compute_file_fingerprint,
    compute_file_id,
    compute_key,
    try_compute_sha256,
)

logger = logging.getLogger(__name__)


class ResultCache:
    """The stored results of the run in `directory`, as far as they are valid for `settings`."""

    def __init__(self, directory: Path, settings: JobSettings):
        self.directory = directory
        self.settings = settings

    def plan_jobs(self, files: Sequence[InputFile]) -> list[ScreeningJob]:
        """Make `files` the inputs of the run, and return a job for each without a valid result.

        Entries of earlier `screen` commands that match none of `files` are unlisted.
        """
        with open_run_database(self.directory) as database:
            entries = [entry for entry in database.list_entries() if entry.origin != Origin.UPLOAD]
        fingerprints = [compute_file_fingerprint(file.path) for file in files]
        matches = _match_entries(files, fingerprints, entries)
        matched_keys = {entry.key for entry in matches.values()}
        with edit_run(self.directory) as database:
            writer = EntryWriter(database)
            for entry in entries:
                if entry.origin == Origin.SCREEN and entry.key not in matched_keys:
                    self._unlist_entry(writer, entry)
            for position, entry in matches.items():
                moved_entry = _move_entry(entry, files[position], fingerprints[position])
                matches[position] = replace(moved_entry, position=position)
                if matches[position] != entry:
                    writer.update_entry(entry, matches[position])
            for entry in matches.values():
                writer.displace_outputs(entry)
            writer.synchronize_files()
            jobs = []
            for position, file in enumerate(files):
                match = matches.get(position)
                if match is None or not self._is_entry_valid(writer, match):
                    key = match.key if match else _create_key(database, file)
                    jobs.append(ScreeningJob(file=file, key=key, position=position))
            return jobs

    def plan_addition(self, file: InputFile, origin: Origin) -> RunEntry | ScreeningJob:
        """List one more file. Return its entry if that is valid, else the job that creates it."""
        fingerprint = compute_file_fingerprint(file.path)
        sha256 = try_compute_sha256(file.path)
        with edit_run(self.directory) as database:
            entry = _find_added_entry(database, file, origin, sha256, fingerprint)
            if entry is None:
                return ScreeningJob(file=file, key=_create_key(database, file))
            updated_entry = _follow_file(entry, file, origin, fingerprint)
            if not entry.is_listed:
                updated_entry = replace(updated_entry, position=database.get_next_position())
            writer = EntryWriter(database)
            if updated_entry != entry:
                writer.update_entry(entry, updated_entry)
            if updated_entry.files != entry.files or not entry.is_listed:
                writer.displace_outputs(updated_entry)
                writer.synchronize_files()
            if self._is_entry_valid(writer, updated_entry):
                return updated_entry
            return _create_repeat_job(updated_entry)

    def retain_unchanged_files(self, files: Sequence[InputFile], origin: Origin) -> list[InputFile]:
        """Give `origin` to the files that are listed with a valid result; return the others."""
        with edit_run(self.directory) as database:
            writer = EntryWriter(database)
            listed_entries = database.list_entries_since(0)
            entries = {(entry.path, entry.fingerprint): entry for entry in listed_entries}
            remaining_files = []
            for file in files:
                entry = entries.get((file.path, compute_file_fingerprint(file.path)))
                if entry is None or not self._is_entry_valid(writer, entry):
                    remaining_files.append(file)
                elif entry.origin == Origin.SCREEN:
                    database.put_entry(replace(entry, origin=origin))
            return remaining_files

    def plan_outdated_jobs(self, planned_keys: Collection[str] = ()) -> list[ScreeningJob]:
        """Return a job for each listed image that another model or pdrscan version screened.

        An image whose file is gone keeps its result, and a warning is logged.

        Args:
            planned_keys: The keys of entries that already have a job.
        """
        with open_run_database(self.directory) as database:
            outdated_entries = database.find_outdated_entries(self.settings.cache_key)
        entries = [entry for entry in outdated_entries if entry.key not in planned_keys]
        hashes = map_in_threads(try_compute_sha256, (entry.path for entry in entries))
        jobs = [
            _create_repeat_job(entry)
            for entry, sha256 in zip(entries, hashes, strict=True)
            if sha256 == entry.sha256
        ]
        if missing_count := len(entries) - len(jobs):
            logger.warning(
                "%s: %d listed images keep the result of an earlier model or pdrscan version, "
                "because their files are gone",
                self.directory,
                missing_count,
            )
        return jobs

    def store_outputs(self, outputs: Sequence[FinishedJob], origin: Origin) -> list[RunEntry]:
        """Store finished jobs and return their entries. New entries get `origin`."""
        if len({job.file.output_name for job, _ in outputs}) < len(outputs):
            return [entry for item in outputs for entry in self.store_outputs([item], origin)]
        with edit_run(self.directory) as database:
            writer = EntryWriter(database)
            items = []
            for job, output in outputs:
                entry = self._create_entry(database, job, output, origin)
                _delete_failed_attempts(database, entry)
                items.append((entry, output.files))
            return writer.store_entries(items)

    def _create_entry(
        self, database: RunDatabase, job: ScreeningJob, output: JobOutput, origin: Origin
    ) -> RunEntry:
        previous_entry, file = database.get_entry(job.key), job.file
        if previous_entry and previous_entry.origin != Origin.SCREEN:
            origin = previous_entry.origin
        return RunEntry(
            key=job.key,
            origin=origin,
            position=database.get_next_position() if job.position is None else job.position,
            sha256=output.sha256,
            size=_get_size(file.path),
            path=file.path,
            original_path=previous_entry.original_path if previous_entry else "",
            name=file.name,
            output_name=file.output_name,
            fingerprint=output.fingerprint,
            file_id=compute_file_id(file.path),
            model_sha256=self.settings.model_sha256,
            cache_key=self.settings.cache_key,
            masks=self.settings.masks,
            dicom=self.settings.dicom,
            files=list(output.files),
            metadata=output.metadata,
            result=replace(output.result, image=file.image, patient="", eye="", date=""),
        )

    def _unlist_entry(self, writer: EntryWriter, entry: RunEntry) -> None:
        if not entry.is_decoded:
            writer.database.delete_entry(entry.key)
        elif entry.cache_key == self.settings.cache_key:
            if entry.is_listed:
                writer.update_entry(entry, replace(entry, position=None))
        elif entry.is_listed or entry.files:
            # The result cannot be reused, but the path still locates the image of a reading.
            writer.database.delete_stashed_files(entry.key)
            writer.database.put_entry(replace(entry, position=None, cache_key="", files=[]))

    def _is_entry_valid(self, writer: EntryWriter, entry: RunEntry) -> bool:
        return (
            entry.cache_key == self.settings.cache_key
            and entry.result.flag != Flag.ERROR  # The cause may have been transient.
            and entry.masks >= self.settings.masks
            and entry.dicom >= self.settings.dicom
            and writer.has_all_files(entry)
        )


def _create_repeat_job(entry: RunEntry) -> ScreeningJob:
    """Return the job that screens `entry`'s file again and replaces its result."""
    file = InputFile(
        image=entry.result.image, path=entry.path, name=entry.name, output_name=entry.output_name
    )
    return ScreeningJob(file=file, key=entry.key, position=entry.position)


def _match_entries(
    files: Sequence[InputFile], fingerprints: Sequence[str], entries: Sequence[RunEntry]
) -> dict[int, RunEntry]:
    """Return, by index in `files`, the entry with each file's content. No entry matches twice."""
    matches: dict[int, RunEntry] = {}
    unmatched_entries = {entry.key: entry for entry in entries}

    def match_by(
        get_entry_value: Callable[[RunEntry], Hashable], file_values: dict[int, Hashable]
    ) -> None:
        candidates = defaultdict(list)
        for entry in sorted(unmatched_entries.values(), key=lambda entry: entry.is_listed):
            candidates[get_entry_value(entry)].append(entry.key)
        for index, value in file_values.items():
            if index not in matches and candidates[value]:
                matches[index] = unmatched_entries.pop(candidates[value].pop())

    match_by(
        lambda entry: (entry.path, entry.fingerprint),
        {index: (files[index].path, value) for index, value in enumerate(fingerprints) if value},
    )
    # Only a file of a stored size is hashed here. Workers hash the others in parallel.
    sizes = {entry.size for entry in unmatched_entries.values() if entry.sha256}
    indices = [
        index
        for index, file in enumerate(files)
        if sizes and index not in matches and _get_size(file.path) in sizes
    ]
    hashes = map_in_threads(try_compute_sha256, (files[index].path for index in indices))
    hashes_by_index = {index: value for index, value in zip(indices, hashes, strict=True) if value}
    match_by(
        lambda entry: (entry.sha256, entry.path),
        {index: (sha256, files[index].path) for index, sha256 in hashes_by_index.items()},
    )
    match_by(
        lambda entry: entry.origin != Origin.RECEIVE and (entry.sha256, entry.name),
        {index: (sha256, files[index].name) for index, sha256 in hashes_by_index.items()},
    )
    # Under another name the file may be another patient's, so entries that must stay listed
    # do not take part.
    match_by(lambda entry: entry.origin == Origin.SCREEN and entry.sha256, dict(hashes_by_index))
    return matches


def _find_added_entry(
    database: RunDatabase, file: InputFile, origin: Origin, sha256: str, fingerprint: str
) -> RunEntry | None:
    """Return the entry of `file`, also if the file was renamed, moved or sent again."""
    for entry in database.find_entries_by_name(file.name):
        is_same_content = sha256 != "" and entry.sha256 == sha256
        if entry.origin != Origin.UPLOAD and (is_same_content or entry.fingerprint == fingerprint):
            return entry
    file_id = compute_file_id(file.path)
    for entry in database.find_entries_by_sha256(sha256):
        is_moved = entry.file_id == file_id and compute_file_id(entry.path) != file_id
        is_sent_again = entry.origin == origin == Origin.RECEIVE
        if entry.origin != Origin.UPLOAD and (entry.path == file.path or is_moved or is_sent_again):
            return entry
    return None


def _follow_file(entry: RunEntry, file: InputFile, origin: Origin, fingerprint: str) -> RunEntry:
    """Return `entry` updated for a file that `watch` or `receive` found at a possibly new path."""
    if entry.origin == Origin.RECEIVE:
        origin = entry.origin
    is_renamed = entry.path != file.path and Path(entry.path).parent == Path(file.path).parent
    if is_renamed or entry.name == file.name or not entry.is_listed:
        return replace(_move_entry(entry, file, fingerprint), origin=origin)
    # A move to another directory archives the file, so it keeps the name that identifies it.
    return replace(
        entry,
        origin=origin,
        path=file.path,
        original_path=entry.original_path or entry.path,
        fingerprint=fingerprint,
        file_id=compute_file_id(file.path),
    )


def _move_entry(entry: RunEntry, file: InputFile, fingerprint: str) -> RunEntry:
    return replace(
        entry.rename_outputs(file.output_name),
        path=file.path,
        original_path="",
        name=file.name,
        fingerprint=fingerprint,
        file_id=entry.file_id if fingerprint == entry.fingerprint else compute_file_id(file.path),
        result=replace(entry.result, image=file.image),
    )


def _delete_failed_attempts(database: RunDatabase, entry: RunEntry) -> None:
    """Delete the `error` and `skipped` entries of earlier content at `entry`'s path."""
    for other in database.find_entries_by_name(entry.name):
        is_same_patient = other.metadata.patient in ("", entry.metadata.patient)
        if other.path == entry.path and not other.is_decoded and is_same_patient:
            database.delete_entry(other.key)


def _create_key(database: RunDatabase, file: InputFile) -> str:
    """Return an unused key, which differs for new content at a reused path."""
    key = compute_key(file.path, compute_file_fingerprint(file.path))
    while database.get_entry(key):
        key = compute_key(key)
    return key


def _get_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
