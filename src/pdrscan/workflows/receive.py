"""Screening received DICOM objects into a run, in the background and across restarts."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pdrscan.core.result import Flag
from pdrscan.core.run_layout import DICOM_DIRECTORY
from pdrscan.storage.dicom_spool import DicomSpool
from pdrscan.storage.run_entry import Origin
from pdrscan.utils.filesystem import lock_directory
from pdrscan.workflows.run_session import RunSession

logger = logging.getLogger(__name__)
POLL_INTERVAL_SECONDS = 0.2
RETRY_DELAY_SECONDS = 5


class SpoolScreener:
    """Stores each object before it is acknowledged, and screens it afterwards.

    Args:
        session: The run to screen into.
        spool: The run's spool.
        on_results_queued: Called when results enter the outbox. None: forward nothing.
    """

    def __init__(
        self, session: RunSession, spool: DicomSpool, on_results_queued: Callable[[], None] | None
    ):
        self._session = session
        self._spool = spool
        self._on_results_queued = on_results_queued
        self._pending_paths: queue.SimpleQueue[Path] = queue.SimpleQueue()
        self._outputs_stale = threading.Event()
        self._stopped = threading.Event()

    def accept_object(self, content: bytes) -> None:
        """Flush the DICOM file `content` to disk and queue it. Raises `OSError` on failure."""
        forward = self._on_results_queued is not None
        self._pending_paths.put(self._spool.store_object(content, forward=forward))

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Screen in background threads, starting with what an earlier process left.

        Raises:
            DirectoryLockedError: Another process receives into this run.
        """
        with lock_directory(self._spool.lock_directory):
            self._recover_pending_paths()
            self._outputs_stale.set()
            thread_count = self._session.worker_count
            targets = [self._refresh_outputs, *[self._screen_pending_paths] * thread_count]
            threads = [threading.Thread(target=target, daemon=True) for target in targets]
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                self._stopped.set()
                for thread in threads:
                    thread.join()
                self._session.refresh_outputs()

    def _recover_pending_paths(self) -> None:
        self._spool.delete_incomplete_files()
        entries = self._session.get_snapshot().entries.values()
        # The cause of an error, such as a lack of memory, may have been transient.
        screened_names = {
            Path(entry.path).name for entry in entries if entry.result.flag != Flag.ERROR
        }
        for path in self._spool.iter_objects():
            if path.name not in screened_names or self._spool.is_forward_requested(path):
                self._pending_paths.put(path)

    def _screen_pending_paths(self) -> None:
        while not self._stopped.is_set():
            try:
                path = self._pending_paths.get(timeout=POLL_INTERVAL_SECONDS)
            except queue.Empty:
                continue
            try:
                self._screen_object(path)
            except Exception as error:  # the object is acknowledged, so it must not be dropped
                logger.warning("%s: screening failed and will be retried: %s", path, error)
                self._pending_paths.put(path)
                self._stopped.wait(RETRY_DELAY_SECONDS)

    def _screen_object(self, path: Path) -> None:
        entry = self._session.add_file(path, origin=Origin.RECEIVE)
        self._outputs_stale.set()
        level = logging.WARNING if entry.result.flag == Flag.ERROR else logging.INFO
        logger.log(level, "%s  %s  %s", path.stem[:12], entry.result.flag, entry.result.reason)
        if self._on_results_queued and self._spool.is_forward_requested(path):
            names = sorted(name for name in entry.files if name.startswith(f"{DICOM_DIRECTORY}/"))
            self._spool.enqueue_results(path, (self._session.directory / name for name in names))
            self._on_results_queued()

    def _refresh_outputs(self) -> None:
        while not self._stopped.is_set():
            if not self._outputs_stale.wait(POLL_INTERVAL_SECONDS):
                continue
            self._outputs_stale.clear()
            start_time = time.monotonic()
            try:
                self._session.refresh_outputs()
            except Exception as error:  # for example a full disk, or a table locked by Excel
                logger.warning("Writing the run's outputs failed and will be retried: %s", error)
                self._outputs_stale.set()
                self._stopped.wait(RETRY_DELAY_SECONDS)
            if not self._pending_paths.empty():
                # During a backlog, rewriting the outputs takes at most a quarter of the time.
                self._stopped.wait(3 * (time.monotonic() - start_time))
