import numpy as np
import pytest
from helpers import save_dicom, wait_until
from pacs_helpers import run_archive
from pydicom import uid

from pdrscan.server.dicom.forwarder import Forwarder
from pdrscan.server.dicom.settings import parse_destination
from pdrscan.storage.dicom_spool import DicomSpool


@pytest.fixture
def spool(tmp_path):
    """A spool whose outbox holds a segmentation and then a report."""
    pixels = np.zeros((2, 2, 3), np.uint8)
    result_paths = [
        save_dicom(pixels, tmp_path / "seg", SOPClassUID=uid.SegmentationStorage, Modality="SEG"),
        save_dicom(pixels, tmp_path / "sr", SOPClassUID=uid.ComprehensiveSRStorage, Modality="SR"),
    ]
    spool = DicomSpool(tmp_path / "run")
    spool.enqueue_results(spool.store_object(b"image", forward=True), result_paths)
    return spool


def run_forwarder(spool, archive):
    return Forwarder(spool, parse_destination(archive.address), "PDRSCAN").run_in_background()


def test_forwarder_retries_only_refused_object(spool):
    with run_archive() as archive:
        archive.get_status = lambda dataset: 0xA700 if dataset.Modality == "SEG" else 0
        with run_forwarder(spool, archive):
            wait_until(lambda: archive.stored)
            archive.get_status = lambda dataset: 0
            wait_until(lambda: not spool.list_outbox())
    assert [dataset.Modality for dataset in archive.stored] == ["SR", "SEG"]


def test_forwarder_retries_rejected_association(spool, caplog, monkeypatch):
    monkeypatch.setattr("pdrscan.server.dicom.forwarder.logger.handlers", [caplog.handler])
    with run_archive() as archive:
        archive.entity.require_calling_aet = ["OTHER"]
        with run_forwarder(spool, archive):
            wait_until(lambda: "rejected the association" in caplog.text)
            archive.entity.require_calling_aet = []
            wait_until(lambda: not spool.list_outbox())
    assert len(archive.stored) == 2


def test_forwarder_continues_after_damaged_file(spool):
    damaged_path = spool.list_outbox()[0]
    damaged_path.write_bytes(b"damaged")
    with run_archive() as archive, run_forwarder(spool, archive):
        wait_until(lambda: spool.list_outbox() == [damaged_path])
    assert [dataset.Modality for dataset in archive.stored] == ["SR"]
