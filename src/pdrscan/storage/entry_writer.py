"""Writing entries together with their files, so that a kill at any point can be repaired.

A file is recorded before it is written, and its record is deleted after the file is. The files of
an entry that is unlisted or renamed are first stashed in the database.
"""

import errno
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched

from pdrscan.storage.run_database import RunDatabase
from pdrscan.storage.run_entry import RunEntry
from pdrscan.utils.filesystem import remove_empty_parents, write_bytes
from pdrscan.utils.ownership import delete_owned_file

# Holds the masks and DICOM results of an image whose file name a newer image has reused.
DISPLACED_OUTPUTS_DIRECTORY = "earlier"
RESTORE_BATCH_SIZE = 200

type EntryWithFiles = tuple[RunEntry, Mapping[str, bytes]]


class EntryWriter:
    """Writes through `database`, whose run the caller has locked with `edit_run`."""

    def __init__(self, database: RunDatabase):
        self.database = database
        self.directory = database.directory

    def store_entries(self, items: Sequence[EntryWithFiles]) -> list[RunEntry]:
        """List new entries, or replace those with equal keys, and write their files.

        Args:
            items: Entries with file contents by relative path. Output names must differ.

        Returns:
            The entries as stored. A file that would replace a user's is omitted and reported in
            the result's reason.
        """
        if sum(self.displace_outputs(entry) for entry, _ in items):
            self.synchronize_files()
        for entry, _ in items:
            self._delete_files(entry.key)
        stored_entries = []
        for (entry, _), conflicts in zip(items, self._write_files(items), strict=True):
            stored_entries.append(_report_conflicts(entry, conflicts) if conflicts else entry)
            self.database.put_entry(stored_entries[-1])
        self.database.commit()
        return stored_entries

    def update_entry(self, old_entry: RunEntry, new_entry: RunEntry) -> None:
        """Store a new position, path or name. `synchronize_files` then moves the files."""
        if old_entry.files != new_entry.files or not new_entry.is_listed:
            recorded_files = self.database.get_recorded_files(old_entry.key)
            for file_index, path in enumerate(old_entry.files):
                if path in recorded_files and (self.directory / path).is_file():
                    content = (self.directory / path).read_bytes()
                    if recorded_files[path] in (None, hashlib.sha256(content).hexdigest()):
                        self.database.stash_file(old_entry.key, file_index, content)
        self.database.put_entry(new_entry)

    def displace_outputs(self, entry: RunEntry) -> bool:
        """Rename other entries' outputs that have `entry`'s name; return whether there were any."""
        candidates = self.database.find_entries_by_output_name(entry.output_name)
        other_entries = [other for other in candidates if other.key != entry.key]
        for other in other_entries:
            output_name = f"{DISPLACED_OUTPUTS_DIRECTORY}/{other.key}/{other.output_name}"
            self.update_entry(other, other.rename_outputs(output_name))
        return bool(other_entries)

    def synchronize_files(self) -> None:
        """Delete the files that no listed entry needs, and restore listed entries' stashed ones."""
        self.database.commit()
        for key in self.database.find_keys_with_obsolete_files():
            self._delete_files(key)
        stashed_keys = self.database.find_listed_keys_with_stashed_files()
        for keys in batched(stashed_keys, RESTORE_BATCH_SIZE, strict=False):
            entries = filter(None, map(self.database.get_entry, keys))
            self._write_files([(entry, self._load_stashed_files(entry)) for entry in entries])
        self.database.commit()

    def has_all_files(self, entry: RunEntry) -> bool:
        """Return whether each of `entry.files` exists and is the entry's own."""
        recorded_files = self.database.get_recorded_files(entry.key)
        return all(
            path in recorded_files and os.path.exists(os.path.join(self.directory, path))
            for path in entry.files
        )

    def _load_stashed_files(self, entry: RunEntry) -> dict[str, bytes]:
        contents = self.database.get_stashed_files(entry.key)
        return {entry.files[file_index]: content for file_index, content in contents.items()}

    def _write_files(self, items: Sequence[EntryWithFiles]) -> list[list[str]]:
        """Record and write the files. Return, per item, the paths that could not be used."""
        conflicts: list[list[str]] = []
        for entry, files in items:
            conflicts.append([path for path in files if not self._is_available(path, files[path])])
            for path, content in files.items():
                if path not in conflicts[-1]:
                    self.database.record_file(path, entry.key, hashlib.sha256(content).hexdigest())
        self.database.commit()
        for (entry, files), conflicting_paths in zip(items, conflicts, strict=True):
            for path, content in files.items():
                if path not in conflicting_paths and not self._try_write(path, content):
                    conflicting_paths.append(path)
            self.database.delete_stashed_files(entry.key)
        return conflicts

    def _is_available(self, relative_path: str, content: bytes) -> bool:
        path = self.directory / relative_path
        return not os.path.lexists(path) or (path.is_file() and path.read_bytes() == content)

    def _try_write(self, relative_path: str, content: bytes) -> bool:
        """Return False if the path is invalid. Other errors, such as a full disk, propagate."""
        try:
            write_bytes(self.directory / relative_path, content)
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EEXIST, errno.EISDIR):
                raise
            return False
        return True

    def _delete_files(self, key: str) -> None:
        for path, sha256 in self.database.get_recorded_files(key).items():
            delete_owned_file(self.directory / path, sha256)
            remove_empty_parents(self.directory, path)
        self.database.delete_file_records(key)


def _report_conflicts(entry: RunEntry, conflicts: list[str]) -> RunEntry:
    """Return `entry` without the conflicting files, and marked to be screened again."""
    reason = f"{entry.result.reason} Not written, because the path is in use: {conflicts[0]}."
    return replace(
        entry,
        cache_key="",
        files=[path for path in entry.files if path not in conflicts],
        result=replace(entry.result, reason=reason),
    )
