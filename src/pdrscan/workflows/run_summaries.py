"""Writing a run's summary files: the three tables and `report.html`."""

import time

from pdrscan.core.result import RESULT_COLUMNS, Flag
from pdrscan.core.run_layout import (
    PATIENTS_FILE,
    REFERRALS_FILE,
    RESULTS_FILE,
    SUMMARY_FILES,
)
from pdrscan.reports.worklist import WORKLIST_FILES, WorklistWriter
from pdrscan.storage.run_directory import (
    OWNER_COMMAND,
    lock_summaries,
    read_run_record,
    write_run_record,
)
from pdrscan.storage.run_entry import RunEntry
from pdrscan.utils.ownership import claim_outputs
from pdrscan.utils.tables import format_csv_line, write_csv_lines
from pdrscan.workflows.run_view import RunSnapshot, RunView


class SummaryWriter:
    """Keeps the summary files of `view`'s run current. Safe across threads and processes."""

    def __init__(self, view: RunView):
        self.view = view
        self.directory = view.directory
        self._worklist_writer = WorklistWriter(view.directory)
        self._written_snapshot: RunSnapshot | None = None
        self._result_lines: dict[str, str] = {}  # The rows of that snapshot's entries, by key.

    def refresh(self) -> None:
        """Rewrite the files that are out of date, unless the run is unfinished."""
        with lock_summaries(self.directory):
            if not read_run_record(self.directory).finished:
                return
            if not all((self.directory / name).exists() for name in SUMMARY_FILES):
                self._written_snapshot = None
            previous_snapshot = self._written_snapshot
            snapshot = self._write_files()
            has_new_entries = (
                not previous_snapshot or snapshot.entries is not previous_snapshot.entries
            )
            if has_new_entries and (counts := snapshot.count_flags()) != snapshot.record.counts:
                write_run_record(self.directory, snapshot.record, counts=counts)

    def finish_run(self, start_time: float) -> RunSnapshot:
        """Write every file, then mark the run finished.

        Args:
            start_time: `time.monotonic()` at the start of the command.

        Returns:
            The state that was written.
        """
        with lock_summaries(self.directory):
            snapshot = self._write_files()
            write_run_record(
                self.directory,
                snapshot.record,
                finished=True,
                counts=snapshot.count_flags(),
                seconds=round(time.monotonic() - start_time, 2),
            )
            return snapshot

    def _write_files(self) -> RunSnapshot:
        previous_snapshot = self._written_snapshot
        with self.view.lock:
            snapshot = self.view.get_snapshot()
            if previous_snapshot and snapshot.referrals is previous_snapshot.referrals:
                return snapshot
            self._written_snapshot = None  # If a write fails, the next call writes every file.
            previous_entries = previous_snapshot.entries if previous_snapshot else {}
            if snapshot.entries is not previous_entries:
                self._write_results(snapshot, previous_entries)
            with claim_outputs(self.directory, OWNER_COMMAND, [REFERRALS_FILE, PATIENTS_FILE]):
                self.view.referral_list.write_tables(self.directory)
        results = (entry.result for entry in snapshot.entries.values())
        skipped = [result for result in results if result.flag == Flag.SKIPPED]
        with claim_outputs(self.directory, OWNER_COMMAND, WORKLIST_FILES):
            self._worklist_writer.write(snapshot.referrals, snapshot.record, skipped=skipped)
        self._written_snapshot = snapshot
        return snapshot

    def _write_results(self, snapshot: RunSnapshot, previous_entries: dict[str, RunEntry]) -> None:
        lines = {
            entry.key: self._result_lines[entry.key]
            if previous_entries.get(entry.key) is entry
            else format_csv_line(getattr(entry.result, column) for column in RESULT_COLUMNS)
            for entry in snapshot.list_input_entries()
        }
        with claim_outputs(self.directory, OWNER_COMMAND, [RESULTS_FILE]):
            write_csv_lines(self.directory / RESULTS_FILE, RESULT_COLUMNS, lines.values())
        self._result_lines = lines
