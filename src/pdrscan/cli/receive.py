"""`pdrscan receive`."""

import signal
import time
from contextlib import suppress
from typing import Annotated

from typer import Option

from pdrscan.cli import options
from pdrscan.cli.console import print_message
from pdrscan.core.errors import DirectoryLockedError
from pdrscan.utils.filesystem import is_directory_locked
from pdrscan.utils.optional_dependencies import require_extra


def receive(
    out: options.OutputDirectory,
    port: options.Port = 11112,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback requires --allow.")
    ] = "127.0.0.1",
    ae_title: Annotated[
        str, Option(metavar="AE_TITLE", help="This service's AE title.")
    ] = "PDRSCAN",
    allow: Annotated[
        list[str] | None,
        Option(metavar="AE_TITLE", help="A calling AE title to accept. Repeat for several."),
    ] = None,
    forward: Annotated[
        str | None,
        Option(metavar="AE_TITLE@HOST:PORT", help="Send each report and segmentation here."),
    ] = None,
    max_object_size: Annotated[
        int, Option(metavar="MB", min=1, help="Refuse larger objects.")
    ] = 256,
    max_associations: Annotated[
        int, Option(metavar="N", min=1, help="Reject further simultaneous associations.")
    ] = 8,
    model: options.ModelPath = None,
    manifest: options.ManifestPath = None,
    masks: options.Masks = False,
    dicom: options.Dicom = False,
    device: options.Device = "cpu",
    workers: options.Workers = None,
) -> None:
    """Receive images from a camera or PACS by DICOM, and screen them into a run."""
    from pdrscan.server.dicom.settings import ListenerSettings, parse_destination

    settings = ListenerSettings(
        host=host,
        port=port,
        ae_title=ae_title,
        allowed_ae_titles=tuple(allow or ()),
        max_object_megabytes=max_object_size,
        max_associations=max_associations,
    )
    destination = None if forward is None else parse_destination(forward)
    with require_extra("pacs"):
        from pdrscan.server.dicom.service import open_storage_service
    from pdrscan.storage.dicom_spool import DicomSpool
    from pdrscan.workflows.run_session import RunSession
    from pdrscan.workflows.run_setup import RunOptions

    # Checked first, because creating a session replaces the run's settings.
    if is_directory_locked(DicomSpool(out).lock_directory):
        raise DirectoryLockedError(f"{out}: another pdrscan is receiving into this run")
    dicom = dicom or destination is not None
    run_options = RunOptions(
        model=model, masks=masks, dicom=dicom, manifest=manifest, device=device
    )
    with (
        RunSession.create(out, run_options, workers) as session,
        open_storage_service(session, settings, destination) as bound_port,
        suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print_message(f"Listening as {ae_title} on {host}:{bound_port}. Ctrl-C stops.")
        while True:
            time.sleep(3600)
