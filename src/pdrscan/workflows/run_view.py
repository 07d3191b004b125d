"""A run's current state: its predictions, joined with identity and with graders' readings."""

import threading
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from pdrscan.core.annotations import Reading
from pdrscan.core.result import Flag
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.outcomes import Outcome, Referral
from pdrscan.referrals.referral_list import ReferralList
from pdrscan.screening.identity import Identity
from pdrscan.storage.identity_store import IdentityStore
from pdrscan.storage.migration import prepare_run_database
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.storage.run_database import open_run_database
from pdrscan.storage.run_directory import RunRecord, check_finished, read_run_record
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.utils.filesystem import PathLike

_NO_IDENTITY = Identity()


@dataclass(frozen=True, kw_only=True, eq=False)
class RunSnapshot:
    """The state of a run at one moment. Its collections must not be modified.

    Attributes:
        record: The content of `run.json`.
        entries: The listed entries by key, most urgent first, with patient, eye and date in their
            results. An entry that has not changed is the identical object in the next snapshot,
            and so is this dictionary if none has.
        readings: Every reading, oldest first, by the SHA-256 of its image.
        referrals: The rows of `referrals.csv`.
        warnings: Problems with patient identity.
    """

    record: RunRecord
    entries: dict[str, RunEntry]
    readings: dict[str, list[Reading]]
    referrals: list[Referral]
    warnings: list[str]

    def list_input_entries(self) -> list[RunEntry]:
        """Return the entries of `results.csv`: all but those uploaded to the workbench."""
        return [entry for entry in self.entries.values() if entry.origin != Origin.UPLOAD]

    def count_flags(self) -> dict[Flag, int]:
        """Return the number of rows of `results.csv` with each flag."""
        counts = Counter(entry.result.flag for entry in self.list_input_entries())
        return {flag: counts[flag] for flag in Flag}

    def count_outcomes(self) -> dict[Outcome, int]:
        """Return the number of referrals with each outcome."""
        counts = Counter(referral.outcome for referral in self.referrals)
        return {outcome: counts[outcome] for outcome in Outcome}


@dataclass(frozen=True, slots=True)
class _JoinedEntry:
    stored_entry: RunEntry
    entry: RunEntry
    image: ExamImage


class RunView:
    """Reads a run while other processes write it, and recomputes only what changed.

    Attributes:
        referral_list: As of the latest snapshot. It is updated in place, so a thread that shares
            the view must hold `lock` while using it.
    """

    def __init__(self, directory: Path):
        self.directory = directory
        self.lock = threading.RLock()
        self.referral_list = ReferralList([])
        self._identity_store = IdentityStore(directory)
        self._revision = 0
        self._last_reading_id = 0
        self._stored_entries: dict[str, RunEntry] = {}
        self._joined_entries: dict[str, _JoinedEntry] = {}
        self._readings: dict[str, list[Reading]] = {}
        self._snapshot: RunSnapshot | None = None

    def get_snapshot(self) -> RunSnapshot:
        """Return the run's current state: the identical object as long as nothing changes."""
        with self.lock:
            record = read_run_record(self.directory)
            # If a step below raises, the next call rebuilds the snapshot.
            snapshot, self._snapshot = self._snapshot, None
            has_new_entries = self._load_entries()
            has_new_resolver = self._identity_store.reload(record.settings)
            changed_hashes = self._load_readings()
            if snapshot is None or has_new_entries or has_new_resolver:
                snapshot = self._build_snapshot(record)
            elif changed_hashes:
                for sha256 in changed_hashes:
                    self.referral_list.update_readings(sha256, self._readings[sha256])
                referrals = self.referral_list.referrals
                snapshot = replace(snapshot, readings=self._readings, referrals=referrals)
            if snapshot.record != record:
                snapshot = replace(snapshot, record=record)
            self._snapshot = snapshot
            return snapshot

    def _load_entries(self) -> bool:
        """Return whether any entry has changed."""
        with open_run_database(self.directory) as database:
            database.begin_read()
            revision = database.get_revision()
            if revision == self._revision:
                return False
            listed_keys = database.list_listed_keys()
            changed_entries = database.list_entries_since(self._revision)
        entries = self._stored_entries | {entry.key: entry for entry in changed_entries}
        self._stored_entries = {key: entries[key] for key in listed_keys}
        self._revision = revision
        return True

    def _load_readings(self) -> set[str]:
        """Return the hashes of the images that have new readings."""
        new_readings = ReviewDatabase(self.directory).list_readings(self._last_reading_id)
        if new_readings:
            self._readings = dict(self._readings)
            self._last_reading_id = new_readings[-1].id
        for reading in new_readings:
            self._readings[reading.sha256] = [*self._readings.get(reading.sha256, ()), reading]
        return {reading.sha256 for reading in new_readings}

    def _build_snapshot(self, record: RunRecord) -> RunSnapshot:
        stored_entries = _exclude_duplicate_uploads(list(self._stored_entries.values()))
        identities, resolution = self._identity_store.resolve(stored_entries)
        stored_entries.sort(key=_get_worklist_order)
        self._joined_entries = {
            entry.key: self._join_entry(entry, identities.get(entry.key, _NO_IDENTITY))
            for entry in stored_entries
        }
        images = (joined.image for joined in self._joined_entries.values())
        self.referral_list = ReferralList(images, resolution.patient_list, self.referral_list)
        return RunSnapshot(
            record=record,
            entries={key: joined.entry for key, joined in self._joined_entries.items()},
            readings=self._readings,
            referrals=self.referral_list.referrals,
            warnings=resolution.warnings,
        )

    def _join_entry(self, stored_entry: RunEntry, identity: Identity) -> _JoinedEntry:
        readings = self._readings.get(stored_entry.sha256, ())
        joined = self._joined_entries.get(stored_entry.key)
        if joined and joined.stored_entry is stored_entry and joined.image.identity == identity:
            if len(joined.image.readings) == len(readings):
                return joined
            entry = joined.entry
        else:
            entry = replace(stored_entry, result=identity.apply(stored_entry.result))
        image = ExamImage(
            result=entry.result,
            sha256=entry.sha256,
            key=entry.key,
            path=entry.path,
            files=entry.files,
            readings=tuple(readings),
            identity=identity,
        )
        return _JoinedEntry(stored_entry, entry, image)


def load_referral_list(run_directory: PathLike) -> ReferralList:
    """Return the referral list of a run, with its graders' current decisions.

    Args:
        run_directory: The run. One of an older format is migrated.

    Raises:
        RunError: `run_directory` is not a run, or the run is unfinished, so images are missing.
    """
    directory = Path(run_directory)
    prepare_run_database(directory)
    view = RunView(directory)
    check_finished(directory, view.get_snapshot().record)
    return view.referral_list


def _exclude_duplicate_uploads(entries: list[RunEntry]) -> list[RunEntry]:
    """Drop each upload whose content has since arrived as an input."""
    input_hashes = {entry.sha256 for entry in entries if entry.origin != Origin.UPLOAD}
    return [
        entry
        for entry in entries
        if entry.origin != Origin.UPLOAD or entry.sha256 not in input_hashes
    ]


def _get_worklist_order(entry: RunEntry) -> tuple[int, float, int]:
    return entry.result.flag.rank, -(entry.result.p_pdr or 0.0), entry.position or 0
