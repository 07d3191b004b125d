"""Background refresh of a run's tables and report, so that a save does not wait for it."""

import logging
import threading
from collections.abc import Callable

from pdrscan.core.errors import PdrscanError

log = logging.getLogger(__name__)
RETRY_INTERVAL_SECONDS = 2


class OutputRefresher:
    """Calls `refresh_outputs` in a thread after each request, and retries until it succeeds.

    Requests that arrive during a call are coalesced into one further call.

    Attributes:
        error_message: Why the last call failed, or "" if it succeeded.
    """

    def __init__(self, refresh_outputs: Callable[[], object]):
        self.error_message = ""
        self._refresh_outputs = refresh_outputs
        self._is_requested = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._process_requests, daemon=True)
        self._thread.start()

    def request_refresh(self) -> None:
        self._is_requested.set()

    def close(self) -> None:
        """Stop the thread after a final refresh."""
        self._is_closed = True
        self._is_requested.set()
        self._thread.join()

    def _process_requests(self) -> None:
        is_final = False
        while not is_final:
            self._is_requested.wait(RETRY_INTERVAL_SECONDS if self.error_message else None)
            self._is_requested.clear()
            is_final = self._is_closed
            try:
                self._refresh_outputs()
                self.error_message = ""
            except Exception as error:  # The thread must survive, or the list goes stale unnoticed.
                message = f"The readings are saved, but the referral list is out of date: {error}"
                if message != self.error_message:
                    is_expected = isinstance(error, PdrscanError | OSError)
                    log.warning("%s", message, exc_info=not is_expected)
                self.error_message = message
