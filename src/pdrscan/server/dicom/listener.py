"""The storage SCP: answers C-ECHO, and acknowledges a C-STORE once the object is on disk."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from pdrscan.core.errors import PdrscanError
from pdrscan.server.dicom.settings import NETWORK_TIMEOUT_SECONDS, ListenerSettings

logger = logging.getLogger(__name__)
STATUS_SUCCESS = 0x0000
STATUS_OUT_OF_RESOURCES = 0xA700
MAX_PDU_BYTES = 128 * 1024
MAX_ASSOCIATION_REQUEST_BYTES = 1_000_000


@contextmanager
def open_listener(
    settings: ListenerSettings, store_object: Callable[[bytes], None]
) -> Iterator[int]:
    """Listen in background threads, and yield the bound port.

    Args:
        settings: The address, AE titles and limits.
        store_object: Takes a DICOM file's content. It must return only once that is on disk, and
            raise `OSError` otherwise.

    Raises:
        PdrscanError: The address cannot be bound.
    """
    # An archive abandons a whole study if one SOP class in it, such as OCT, is rejected.
    _config.UNRESTRICTED_STORAGE_SERVICE = True
    entity = AE(settings.ae_title)
    entity.add_supported_context(Verification)
    entity.require_calling_aet = list(settings.allowed_ae_titles)
    entity.maximum_associations = settings.max_associations
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.network_timeout = NETWORK_TIMEOUT_SECONDS
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, _configure_connection, [settings.max_object_megabytes]),
        (evt.EVT_C_STORE, _handle_store, [store_object]),
        (evt.EVT_REJECTED, _log_rejection),
    ]
    try:
        server = entity.start_server(
            (settings.host, settings.port), block=False, evt_handlers=handlers
        )
    except OSError as error:
        raise PdrscanError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror or error}"
        ) from error
    assert server is not None
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


class _LimitedReader:
    """Replaces a socket's `recv`, since pynetdicom buffers a PDU or message of any length."""

    def __init__(self, association: Association, max_object_megabytes: int):
        assert association.dul.socket is not None
        self._association = association
        self._receive = association.dul.socket.recv
        self._max_object_megabytes = max_object_megabytes
        self._message_length = 0

    def receive_bytes(self, byte_count: int) -> bytearray:
        self._message_length += byte_count
        if not self._association.is_established:
            if self._message_length > MAX_ASSOCIATION_REQUEST_BYTES:
                raise ConnectionAbortedError("the association request is too long")
        elif self._message_length > self._max_object_megabytes * 1_000_000:
            logger.warning(
                "Refused an object from %s: it exceeds --max-object-size %d MB",
                self._association.requestor.ae_title,
                self._max_object_megabytes,
            )
            raise ConnectionAbortedError("the object is too large")
        return self._receive(byte_count)

    def reset_count(self, _event: evt.Event) -> None:
        self._message_length = 0


def _configure_connection(event: evt.Event, max_object_megabytes: int) -> None:
    transport = event.assoc.dul.socket
    assert transport is not None and transport.socket is not None
    # Without a timeout, a peer that stalls within a PDU occupies an association indefinitely.
    transport.socket.settimeout(NETWORK_TIMEOUT_SECONDS)
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reader = _LimitedReader(event.assoc, max_object_megabytes)
    transport.recv = reader.receive_bytes  # type: ignore[method-assign, assignment]
    event.assoc.bind(evt.EVT_DIMSE_SENT, reader.reset_count)


def _handle_store(event: evt.Event, store_object: Callable[[bytes], None]) -> int:
    try:
        store_object(event.encoded_dataset())
    except OSError as error:
        logger.warning("Refused an object from %s: %s", event.assoc.requestor.ae_title, error)
        return STATUS_OUT_OF_RESOURCES
    return STATUS_SUCCESS


def _log_rejection(event: evt.Event) -> None:
    requestor, response = event.assoc.requestor, event.assoc.acceptor.primitive
    logger.warning(
        "Rejected an association from %s at %s: %s",
        requestor.ae_title,
        requestor.address,
        getattr(response, "reason_str", ""),
    )
