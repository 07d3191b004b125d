"""The storage SCU: sends the outbox to an archive, and retries until each object is stored."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom import uid
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from pdrscan.server.dicom.settings import NETWORK_TIMEOUT_SECONDS, Destination
from pdrscan.storage.dicom_spool import DicomSpool

logger = logging.getLogger(__name__)
RESULT_SOP_CLASSES = (uid.ComprehensiveSRStorage, uid.SegmentationStorage)
TRANSFER_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
CONNECTION_TIMEOUT_SECONDS = 10
STOP_TIMEOUT_SECONDS = 2
MIN_RETRY_DELAY_SECONDS, MAX_RETRY_DELAY_SECONDS = 1, 60


class Forwarder:
    """Sends the outbox of `spool` to `destination`, with `ae_title` as the calling AE title."""

    def __init__(self, spool: DicomSpool, destination: Destination, ae_title: str):
        self._spool = spool
        self._destination = destination
        self._entity = AE(ae_title)
        self._entity.connection_timeout = CONNECTION_TIMEOUT_SECONDS
        self._entity.dimse_timeout = NETWORK_TIMEOUT_SECONDS
        for sop_class in RESULT_SOP_CLASSES:
            self._entity.add_requested_context(sop_class, list(TRANSFER_SYNTAXES))
        self._outbox_changed = threading.Event()
        self._stopped = threading.Event()
        # Left out until the next retry, so that they do not delay new results.
        self._failed_paths: set[Path] = set()

    def notify_outbox_changed(self) -> None:
        """Wake the background thread."""
        self._outbox_changed.set()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Forward in a background thread. What is unsent on exit stays in the outbox."""
        thread = threading.Thread(target=self._forward_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            self._outbox_changed.set()
            thread.join(STOP_TIMEOUT_SECONDS)
            self._entity.shutdown()

    def _forward_until_stopped(self) -> None:
        retry_delay, retry_time = MIN_RETRY_DELAY_SECONDS, 0.0
        while not self._stopped.is_set():
            self._outbox_changed.clear()
            is_retry = time.monotonic() >= retry_time
            if is_retry:
                self._failed_paths.clear()
            is_reachable = self._send_outbox()
            if is_reachable and not self._failed_paths:
                retry_delay, retry_time = MIN_RETRY_DELAY_SECONDS, 0.0
                self._outbox_changed.wait()
                continue
            if is_retry:
                retry_time = time.monotonic() + retry_delay
                retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY_SECONDS)
            wake_event = self._outbox_changed if is_reachable else self._stopped
            wake_event.wait(retry_time - time.monotonic())

    def _send_outbox(self) -> bool:
        """Send each result that has not just failed; return False if the association failed."""
        try:
            if paths := [p for p in self._spool.list_outbox() if p not in self._failed_paths]:
                self._send_results(paths)
        except OSError as error:
            logger.warning(
                "Forwarding to %s failed and will be retried: %s", self._destination, error
            )
            return False
        return True

    def _send_results(self, paths: list[Path]) -> None:
        destination = self._destination
        association = self._entity.associate(
            destination.host, destination.port, ae_title=destination.ae_title
        )
        if not association.is_established:
            is_rejected = association.is_rejected or association.rejected_contexts
            raise ConnectionError("it rejected the association" if is_rejected else "no connection")
        try:
            for path in paths:
                if self._stopped.is_set() or not association.is_established:
                    self._outbox_changed.set()  # the remaining paths need a new association
                    return
                self._send_result(association, path)
        finally:
            association.release()

    def _send_result(self, association: Association, path: Path) -> None:
        try:
            status = association.send_c_store(path).get("Status")
        except Exception as error:  # a rejected SOP class, or a damaged file
            cause = str(error)
        else:
            if status is not None and code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING):
                path.unlink(missing_ok=True)
                return
            cause = "no response" if status is None else f"status 0x{status:04X}"
        self._failed_paths.add(path)
        logger.warning(
            "%s did not store %s, which will be retried: %s", self._destination, path.name, cause
        )
