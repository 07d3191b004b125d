"""`pdrscan receive` as a process, with DICOM peers on loopback."""

import io
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import highdicom
import httpx
import pytest
from dicom_helpers import (
    get_evaluations,
    get_report_laterality,
    get_segment_laterality,
    list_validation_errors,
    requires_dciodvfy,
)
from helpers import make_dicom_dataset, read_csv, run_server, save_dicom, wait_until
from pacs_helpers import LOOPBACK, run_archive, run_receiver, send_datasets
from pydicom import uid

ORTHANC_PATH = shutil.which("Orthanc", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def wait_for_referrals(run_directory, image_count):
    def read_complete_referrals():
        with suppress(FileNotFoundError):
            rows = read_csv(run_directory / "referrals.csv")
            return sum(int(row["image_count"]) for row in rows) == image_count and rows
        return None

    return wait_until(read_complete_referrals)


def find_free_ports():
    with (
        socket.create_server((LOOPBACK, 0)) as first,
        socket.create_server((LOOPBACK, 0)) as second,
    ):
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def run_orthanc(directory, http_port, dicom_port, receiver_port):
    """Yield a REST client. Orthanc has no bind address, so it is set to refuse other hosts."""
    directory.mkdir()
    configuration = {
        "StorageDirectory": str(directory / "storage"),
        "HttpPort": http_port,
        "RemoteAccessAllowed": False,
        "DicomAet": "ORTHANC",
        "DicomPort": dicom_port,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckCalledAet": True,
        "DicomCheckModalityHost": True,
        "DicomModalities": {"pdrscan": ["PDRSCAN", LOOPBACK, receiver_port]},
    }
    (directory / "orthanc.json").write_text(json.dumps(configuration))
    base_url = f"http://{LOOPBACK}:{http_port}"
    with (
        subprocess.Popen([ORTHANC_PATH, directory / "orthanc.json"]) as process,
        httpx.Client(base_url=base_url, trust_env=False, timeout=60) as client,
    ):

        def is_ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return client.get("/system").is_success
            return False

        try:
            wait_until(is_ready)
            yield client
        finally:
            process.kill()


@requires_dciodvfy
@pytest.mark.skipif(not ORTHANC_PATH, reason="Orthanc is not installed")
def test_orthanc_round_trip(demo_images, tmp_path):
    study_tags = {"StudyInstanceUID": uid.generate_uid(), "StudyDate": "20260304"}
    paths = [
        save_dicom(demo_images["diseased"], tmp_path / "left", "jpeg", **study_tags),
        save_dicom(demo_images["healthy"], tmp_path / "right", ImageLaterality="R", **study_tags),
    ]
    http_port, dicom_port = find_free_ports()
    options = (
        "--workers",
        "1",
        "--allow",
        "ORTHANC",
        "--forward",
        f"ORTHANC@{LOOPBACK}:{dicom_port}",
    )
    with (
        run_receiver(tmp_path / "run", *options) as receiver,
        run_orthanc(tmp_path / "orthanc", http_port, dicom_port, receiver.port) as orthanc,
    ):
        uploads = [orthanc.post("/instances", content=path.read_bytes()).json() for path in paths]
        study_id = uploads[0]["ParentStudy"]
        orthanc.post("/modalities/pdrscan/echo", json={}).raise_for_status()
        orthanc.post("/modalities/pdrscan/store", json=[study_id]).raise_for_status()
        wait_until(lambda: len(orthanc.get(f"/studies/{study_id}/instances").json()) == 6)
        result_ids = set(orthanc.get("/instances").json()) - {upload["ID"] for upload in uploads}
        contents = [orthanc.get(f"/instances/{item}/file").content for item in result_ids]
        (referral,) = wait_for_referrals(tmp_path / "run", 2)

    report_flags, segmented_eyes = {}, []
    for content in contents:
        (tmp_path / "result.dcm").write_bytes(content)
        assert list_validation_errors(tmp_path / "result.dcm") == []
        if uid.SegmentationStorage.encode() in content:
            segmentation = highdicom.seg.segread(io.BytesIO(content))
            segmented_eyes.append(get_segment_laterality(segmentation))
        else:
            report = highdicom.sr.srread(io.BytesIO(content))
            report_flags[get_report_laterality(report)] = get_evaluations(report)["flag"]
    assert report_flags == {"Left": referral["left_flag"], "Right": referral["right_flag"]}
    assert sorted(segmented_eyes) == ["Left", "Right"]
    assert referral["patient"] == "P7"
    assert referral["date"] == "2026-03-04"


def test_receive_resumes_after_kill(demo_images, tmp_path):
    run_directory = tmp_path / "run"
    datasets = [make_dicom_dataset(demo_images["healthy"], PatientID=f"P{n}") for n in range(3)]
    with run_archive() as archive:
        archive.get_status = lambda dataset: 0xA700
        with run_receiver(
            run_directory, "--forward", archive.address, "--workers", "1"
        ) as receiver:
            assert send_datasets(receiver.port, datasets[:1]) == [0]
            wait_until(lambda: archive.refused)
            assert send_datasets(receiver.port, datasets[1:]) == [0, 0]
        archive.get_status = lambda dataset: 0
        with run_receiver(run_directory, "--forward", archive.address, "--workers", "1"):
            referrals = wait_for_referrals(run_directory, 3)
            wait_until(lambda: not list((run_directory / "received/.pdrscan-outbox").iterdir()))
    forwarded = {(dataset.PatientID, dataset.Modality) for dataset in archive.stored}
    assert sorted(row["patient"] for row in referrals) == ["P0", "P1", "P2"]
    assert forwarded == {(f"P{n}", modality) for n in range(3) for modality in ("SR", "SEG")}


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_receive_accounts_for_every_object(demo_images, cli, tmp_path):
    run_directory, pixels = tmp_path / "runs/run", demo_images["healthy"]
    run_directory.parent.mkdir()
    first = make_dicom_dataset(pixels, PatientID="../../P1", SOPInstanceUID="../../1")
    reused_uid = make_dicom_dataset(pixels, PatientID="P2", SOPInstanceUID="../../1")
    truncated = make_dicom_dataset(pixels, PatientID="P3")
    truncated.PixelData = truncated.PixelData[:1000]
    tomogram = make_dicom_dataset(pixels, SOPClassUID=uid.OphthalmicTomographyImageStorage)
    with run_receiver(run_directory, "--workers", "1") as receiver:
        statuses = send_datasets(receiver.port, [tomogram, first, first, reused_uid, truncated])
        wait_for_referrals(run_directory, 3)
        second_receiver = cli("receive", "--out", run_directory, "--port", "0")
        receiver.process.terminate()
        exit_code = receiver.process.wait(60)
    flags = {row["patient"]: row["flag"] for row in read_csv(run_directory / "results.csv")}
    assert statuses == [0] * 5
    assert flags["../../P1"] == flags["P2"] != "error"
    assert flags["P3"] == "error"
    assert flags[""] == "skipped"
    assert len(list(run_directory.glob("received/??/*.dcm"))) == 4
    assert sorted(path.name for path in run_directory.parent.iterdir()) == ["run", "run.log"]
    assert "another pdrscan" in second_receiver.output
    assert exit_code == 0


def test_workbench_lists_received_image(demo_images, tmp_path):
    with (
        run_receiver(tmp_path / "run", "--workers", "1") as receiver,
        run_server("review", tmp_path / "run") as workbench,
    ):
        dataset = make_dicom_dataset(demo_images["healthy"], PatientID="received-7")
        send_datasets(receiver.port, [dataset])
        url = f"{workbench.address}api/worklist?grader=Ada&mode=assisted"
        (row,) = wait_until(lambda: httpx.get(url).raise_for_status().json()["rows"])
    assert row["patient"] == "received-7"
