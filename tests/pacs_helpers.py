"""DICOM peers on loopback, and a launcher for `pdrscan receive`."""

import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from helpers import PDRSCAN_COMMAND, wait_until
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

LOOPBACK = "127.0.0.1"


@contextmanager
def associate(port, datasets=(), calling_ae_title="CAMERA"):
    entity = AE(calling_ae_title)
    entity.add_requested_context(Verification)
    for context in {(item.SOPClassUID, item.file_meta.TransferSyntaxUID) for item in datasets}:
        entity.add_requested_context(*context)
    association = entity.associate(LOOPBACK, port, ae_title="PDRSCAN")
    try:
        yield association
    finally:
        association.release()


def send_datasets(port, datasets):
    """Return the C-STORE status of each data set; None where the connection was closed."""
    with associate(port, datasets) as association:
        return [association.send_c_store(dataset).get("Status") for dataset in datasets]


@contextmanager
def run_archive():
    """Run a storage SCP. `get_status(dataset)` decides each response, and may be replaced."""
    archive = SimpleNamespace(stored=[], refused=[], get_status=lambda dataset: 0)

    def handle_store(event):
        status = archive.get_status(event.dataset)
        (archive.refused if status else archive.stored).append(event.dataset)
        return status

    archive.entity = AE("ARCHIVE")
    for sop_class in (uid.ComprehensiveSRStorage, uid.SegmentationStorage):
        archive.entity.add_supported_context(sop_class)
    handlers = [(evt.EVT_C_STORE, handle_store)]
    server = archive.entity.start_server((LOOPBACK, 0), block=False, evt_handlers=handlers)
    archive.address = f"ARCHIVE@{LOOPBACK}:{server.server_address[1]}"
    try:
        yield archive
    finally:
        archive.entity.shutdown()


@contextmanager
def run_receiver(run_directory, *arguments):
    """Run `pdrscan receive` on a free port, and kill it on exit."""
    log_path = run_directory.with_suffix(".log")
    command = [*PDRSCAN_COMMAND, "receive", "--out", run_directory, "--port", "0", *arguments]
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, stdout=log_file, stderr=log_file) as process,
    ):

        def find_port():
            assert process.poll() is None, log_path.read_text()
            return re.search(rf"Listening as \S+ on {LOOPBACK}:(\d+)\.", log_path.read_text())

        try:
            port = int(wait_until(find_port)[1])
            yield SimpleNamespace(process=process, port=port, log_path=log_path)
        finally:
            process.kill()
