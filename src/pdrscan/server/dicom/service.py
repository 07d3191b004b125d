"""The whole storage service: listener, screening and forwarding."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pynetdicom import _config

from pdrscan.server.dicom.forwarder import Forwarder
from pdrscan.server.dicom.listener import open_listener
from pdrscan.server.dicom.settings import Destination, ListenerSettings
from pdrscan.storage.dicom_spool import DicomSpool
from pdrscan.workflows.receive import SpoolScreener
from pdrscan.workflows.run_session import RunSession


@contextmanager
def open_storage_service(
    session: RunSession, settings: ListenerSettings, destination: Destination | None
) -> Iterator[int]:
    """Receive and screen in background threads, and yield the bound port.

    Args:
        session: The run to screen into. With a `destination`, it must write DICOM results.
        settings: The address, AE titles and limits.
        destination: Where to forward the results, if anywhere.

    Raises:
        PdrscanError: The address cannot be bound, or another process receives into the run.
    """
    _config.LOG_HANDLER_LEVEL = "none"  # skips formatting a debug message for every PDU
    warnings.filterwarnings("ignore", module=r"pydicom\.")  # senders' non-conformant UIDs
    spool = DicomSpool(session.directory)
    forwarder = Forwarder(spool, destination, settings.ae_title) if destination else None
    screener = SpoolScreener(session, spool, forwarder.notify_outbox_changed if forwarder else None)
    with ExitStack() as stack:
        stack.enter_context(screener.run_in_background())
        if forwarder:
            stack.enter_context(forwarder.run_in_background())
        yield stack.enter_context(open_listener(settings, screener.accept_object))
