"""`pdrscan watch`."""

import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from pdrscan.cli import options
from pdrscan.cli.console import STYLES, print_message
from pdrscan.core.errors import PdrscanError
from pdrscan.core.run_layout import REFERRALS_FILE

if TYPE_CHECKING:
    from pdrscan.storage.run_entry import RunEntry


def watch(
    directory: Annotated[
        Path, Argument(metavar="DIRECTORY", help="Where the camera saves its images.")
    ],
    out: options.OutputDirectory,
    model: options.ModelPath = None,
    pattern: options.Pattern = None,
    manifest: options.ManifestPath = None,
    masks: options.Masks = False,
    dicom: options.Dicom = False,
    device: options.Device = "cpu",
    workers: options.Workers = None,
    cluster: options.Cluster = None,
) -> None:
    """Screen images as a camera saves them, until interrupted."""
    from pdrscan.workflows.run_session import RunSession
    from pdrscan.workflows.run_setup import RunOptions
    from pdrscan.workflows.watch import DirectoryWatcher

    if not directory.is_dir():
        raise PdrscanError(f"{directory}: no such directory")
    run_options = RunOptions(
        model=model,
        masks=masks,
        dicom=dicom,
        manifest=manifest,
        pattern=pattern,
        device=device,
        cluster=cluster,
    )
    with RunSession.create(out, run_options, workers) as session:
        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            # The handler interrupts a thread that may hold the event's lock.
            signal.signal(signal_number, lambda *_: threading.Thread(target=stop_event.set).start())
        print_message(f"Watching {directory}. Referrals: {out / REFERRALS_FILE}. Ctrl-C stops.")
        DirectoryWatcher(directory, session, _print_entry).run(stop_event)
    print_message("Stopped. The same command resumes.")


def _print_entry(entry: RunEntry) -> None:
    result = entry.result
    cause = "" if entry.is_decoded else f": {result.reason}"
    print_message(f"{result.flag:<12}  {result.image}{cause}", STYLES.get(result.flag))
