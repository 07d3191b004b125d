"""Screening files as a camera writes them."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pdrscan.core.errors import PdrscanError
from pdrscan.screening.discovery import describe_file, walk_files
from pdrscan.screening.jobs import FinishedJob
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.storage.run_files import list_run_files
from pdrscan.utils.filesystem import is_open_for_writing
from pdrscan.workflows.run_session import RunSession

logger = logging.getLogger(__name__)

# The directory is polled, because a network share sends no change notifications.
MIN_POLL_SECONDS = 0.2
IDLE_TO_SCAN_RATIO = 3
# Cameras, browsers and copy programs rename these when they are complete.
PARTIAL_FILE_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload")


@dataclass(frozen=True, kw_only=True)
class WatchTimeouts:
    """For how many seconds a file must stay unchanged.

    Attributes:
        stable: Before it is screened.
        unreadable: Before it gets an `error` or `skipped` row. Until then it may be incomplete.
        open_file: Before it is screened although a program has it open for writing.
    """

    stable: float = 0.6
    unreadable: float = 10
    open_file: float = 120


@dataclass(frozen=True, slots=True)
class _FileVersion:
    inode: int
    size: int
    mtime_ns: int


@dataclass(slots=True)
class _WatchedFile:
    version: _FileVersion
    change_time: float
    is_submitted: bool = False


class DirectoryWatcher:
    """Adds each complete file below `directory` to a run, and keeps the run's outputs current.

    Args:
        directory: The directory to watch, at any depth.
        session: The run.
        on_entry: Called with the entry of each file that is screened.
        timeouts: When a file counts as complete.
    """

    def __init__(
        self,
        directory: Path,
        session: RunSession,
        on_entry: Callable[[RunEntry], None] = lambda entry: None,
        timeouts: WatchTimeouts | None = None,
    ):
        self.directory = directory
        self.session = session
        self.on_entry = on_entry
        self.timeouts = timeouts or WatchTimeouts()
        self._absolute_directory = os.path.abspath(directory)
        self._files: dict[str, _WatchedFile] = {}
        self._running_jobs: dict[Future[RunEntry | FinishedJob | None], str] = {}
        self._unreadable_files: dict[str, tuple[_FileVersion, FinishedJob]] = {}
        self._submitted_versions: dict[str, _FileVersion] = {}
        self._refresh_seconds = 0.0
        self._warning_templates: set[str] = set()

    def run(self, stop_event: threading.Event) -> None:
        """Watch until `stop_event` is set, then finish the running jobs and the outputs."""
        self._scan_directory()
        self._skip_screened_files()
        with ThreadPoolExecutor(self._max_running_jobs) as executor:
            while not stop_event.is_set():
                scan_start_time = time.monotonic()
                self._scan_directory()
                idle_seconds = self._compute_idle_seconds(scan_start_time)
                self._screen_complete_files(executor, scan_start_time, idle_seconds, stop_event)
                self._store_unreadable_files()
                self._refresh_outputs()
        self._collect_finished_jobs()
        self.session.refresh_outputs()

    @property
    def _max_running_jobs(self) -> int:
        return 2 * self.session.worker_count

    def _scan_directory(self) -> None:
        if not self.directory.is_dir():
            self._warn_once(f"{self.directory}: the directory is gone; waiting for it to return")
            return
        files = {}
        for image in walk_files(str(self.directory), list_run_files, set()):
            file_name = image.rpartition(os.sep)[2].lower()
            if file_name.startswith(".") or file_name.endswith(PARTIAL_FILE_SUFFIXES):
                continue
            if version := _get_file_version(image):
                file = self._files.get(image)
                if file is None or file.version != version:
                    file = _WatchedFile(version, time.monotonic())
                files[image] = file
        self._warn_of_removed_files(files)
        self._files = files

    def _warn_of_removed_files(self, current_files: dict[str, _WatchedFile]) -> None:
        removed_images = self._files.keys() - current_files.keys()
        inodes = {file.version.inode for file in current_files.values() if removed_images}
        for image in sorted(removed_images):
            file = self._files[image]
            if not file.is_submitted and file.version.inode not in inodes:
                logger.warning("%s: removed before it was screened, so it has no row", image)

    def _compute_idle_seconds(self, scan_start_time: float) -> float:
        """Return the time until the next scan, which is sooner if a file is about to be stable."""
        now = time.monotonic()
        idle_seconds = IDLE_TO_SCAN_RATIO * (now - scan_start_time)
        for file in self._files.values():
            stable_time = file.change_time + self.timeouts.stable
            if stable_time > scan_start_time and not file.is_submitted:
                idle_seconds = min(idle_seconds, stable_time - now)
        return max(MIN_POLL_SECONDS, idle_seconds)

    def _skip_screened_files(self) -> None:
        files = [describe_file(image, self._absolute_directory) for image in self._files]
        new_files = self.session.cache.retain_unchanged_files(files, Origin.WATCH)
        for image in self._files.keys() - {file.image for file in new_files}:
            self._files[image].is_submitted = True

    def _screen_complete_files(
        self,
        executor: ThreadPoolExecutor,
        scan_time: float,
        duration_seconds: float,
        stop_event: threading.Event,
    ) -> None:
        """Keep the workers busy for `duration_seconds`, or until the last job has finished."""
        complete_images = (image for image in self._files if self._is_complete(image, scan_time))
        deadline = time.monotonic() + max(duration_seconds, self._refresh_seconds)
        has_finished_job = False
        while time.monotonic() < deadline and not stop_event.is_set():
            for image in islice(complete_images, self._max_running_jobs - len(self._running_jobs)):
                self._files[image].is_submitted = True
                self._submitted_versions[image] = self._files[image].version
                self._running_jobs[executor.submit(self._screen_file, image)] = image
            if not self._running_jobs:
                stop_event.wait(0 if has_finished_job else duration_seconds)
                return
            wait(self._running_jobs, deadline - time.monotonic(), FIRST_COMPLETED)
            has_finished_job |= self._collect_finished_jobs()

    def _is_complete(self, image: str, scan_time: float) -> bool:
        file = self._files[image]
        if file.is_submitted or image in self._submitted_versions:
            return False
        unchanged_seconds = scan_time - file.change_time
        return (
            unchanged_seconds >= self.timeouts.stable
            and _get_file_version(image) == file.version
            and (unchanged_seconds >= self.timeouts.open_file or not is_open_for_writing(image))
        )

    def _screen_file(self, image: str) -> RunEntry | FinishedJob | None:
        """Return the new entry, or the unstored output of an unreadable file; None if known."""
        cache = self.session.cache
        planned = cache.plan_addition(describe_file(image, self._absolute_directory), Origin.WATCH)
        if isinstance(planned, RunEntry):
            return None
        job, output = self.session.run_job(planned)
        if output.result.width is None:
            return job, output
        return cache.store_outputs([(job, output)], Origin.WATCH)[0]

    def _collect_finished_jobs(self) -> bool:
        """Return whether any job had finished."""
        finished_futures = [future for future in self._running_jobs if future.done()]
        for future in finished_futures:
            image = self._running_jobs.pop(future)
            version, outcome = self._submitted_versions.pop(image), future.result()
            if isinstance(outcome, RunEntry):
                self.on_entry(outcome)
            elif outcome is not None:
                self._unreadable_files[image] = version, outcome
        return bool(finished_futures)

    def _store_unreadable_files(self) -> None:
        """Give a row to each unreadable file that stopped changing or was taken away."""
        for image, (version, finished_job) in list(self._unreadable_files.items()):
            file = self._files.get(image)
            if file is None:
                is_superseded = any(other.version == version for other in self._files.values())
            else:
                is_superseded = file.version != version
                unchanged_seconds = time.monotonic() - file.change_time
                if not is_superseded and unchanged_seconds < self.timeouts.unreadable:
                    continue
            del self._unreadable_files[image]
            if not is_superseded:
                self.on_entry(self.session.cache.store_outputs([finished_job], Origin.WATCH)[0])

    def _refresh_outputs(self) -> None:
        start_time = time.monotonic()
        try:
            self.session.refresh_outputs()
            for warning in self.session.get_snapshot().warnings:
                self._warn_once(warning)
        except (OSError, PdrscanError) as error:  # For example, a spreadsheet locks the file.
            self._warn_once(f"The outputs are out of date, and will be written later: {error}")
        self._refresh_seconds = time.monotonic() - start_time

    def _warn_once(self, message: str) -> None:
        """Log `message`, unless one that differs only in its numbers was logged."""
        if (template := re.sub(r"\d+", "", message)) not in self._warning_templates:
            logger.warning("%s", message)
            self._warning_templates.add(template)


def _get_file_version(path: str) -> _FileVersion | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return _FileVersion(status.st_ino, status.st_size, status.st_mtime_ns)
