import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import read_csv, save_dicom, save_image
from PIL import Image
from reading_helpers import make_reading

import pdrscan
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.utils.hashing import compute_sha256

MARGIN_WIDTH = 300
PLANTED_TEXTS = [
    *("Zebedee", "Quillfeather", "Oglethorpe", "Marmaduke", "Ignatius", "Wigglesworth"),
    *("MRN90210", "MRN31337", "MRN55555", "2026-03-25", "20260325", "19611224", "555-0101"),
]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, demo_images):
    """A run with a name planted in every place that can hold one."""
    root = tmp_path_factory.mktemp("Oglethorpe")
    images = {}
    for name in ("healthy", "diseased"):
        pixels = np.pad(np.asarray(demo_images[name]), ((0, 0), (MARGIN_WIDTH,) * 2, (0, 0)))
        images[name] = cv2.putText(pixels, "Zebedee", (10, 200), 0, 1.5, (255, 255, 255), 4)
    exif = Image.Exif()
    exif[0x010E] = "Quillfeather"
    visit = root / "camera/MRN90210/2026-03-25"
    jpeg_path = save_image(
        images["healthy"], visit / "Zebedee_OD.jpg", exif=exif, comment="Zebedee"
    )
    (visit / "Zebedee_OS.jpg").write_bytes(jpeg_path.read_bytes()[:300])
    save_dicom(
        images["diseased"],
        root / "camera/Quillfeather.dcm",
        PatientID="MRN31337",
        PatientName="Quillfeather^Zebedee",
        PatientBirthDate="19611224",
        StudyDate="20260325",
    )
    save_image(images["healthy"][::-1], root / "camera/Marmaduke.png")
    letter = np.full((600, 800, 3), 255, np.uint8)
    save_image(cv2.putText(letter, "Zebedee", (99, 300), 0, 3, (0, 0, 0), 9), root / "camera/a.png")
    (root / "camera/Marmaduke.txt").write_text("Marmaduke")
    (root / "list.csv").write_text(
        "Patient ID,Ignatius,Phone,Visit date\n"
        "MRN90210,Zebedee,555-0101,\nMRN55555,Marmaduke,,2026-03-25\n"
    )
    pdrscan.screen_to_folder(
        root / "camera",
        root / "run",
        manifest=root / "list.csv",
        pattern="{patient}/{date}/*_{eye}",
        workers=1,
    )
    reading = make_reading(
        "Wigglesworth",
        "active_nv",
        comment="Call Ignatius",
        sha256=compute_sha256(jpeg_path),
        path=str(jpeg_path),
        patient="MRN90210",
    )
    ReviewDatabase(root / "run").add_reading(reading, None)
    return root / "run"


def find_planted_texts(directory):
    content = b"".join(
        bytes(path.relative_to(directory)) + path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    ).lower()
    return [text for text in PLANTED_TEXTS if text.lower().encode() in content]


def test_export_includes_identifiers_and_says_so(cli, run_directory):
    outcome = cli("export", run_directory, "--out", "export")
    assert outcome.exit_code == 0
    assert "includes identifiers" in outcome.output
    assert find_planted_texts("export") == PLANTED_TEXTS
    for row in read_csv("export/results.csv"):
        assert compute_sha256(Path("export", row["file"])) == compute_sha256(Path(row["image"]))


def test_deidentified_export_has_no_planted_text(cli, run_directory):
    cli("export", run_directory, "--out", "export")
    identified_rows = read_csv("export/referrals.csv")
    outcome = cli("export", run_directory, "--out", "export", "--deidentify", "--key", "key")
    assert outcome.exit_code == 0
    assert "Left out 2 image files" in outcome.output
    assert find_planted_texts("export") == []

    rows = read_csv("export/referrals.csv")
    for column in ("outcome", "image_count", "right_flag"):
        assert sorted(row[column] for row in rows) == sorted(row[column] for row in identified_rows)
    [reading_row] = read_csv("export/readings.csv")
    assert reading_row["grader"] in {row["decided_by"] for row in rows}
    result_names = {row["image"] for row in read_csv("export/results.csv")}
    outlines = json.loads(Path("export/outlines.json").read_text())
    assert {item["image"] for item in outlines} <= result_names

    image_paths = list(Path("export/images").iterdir())
    assert len(image_paths) == 3
    for path in image_paths:
        with Image.open(path) as image:
            assert image.info == {}
            assert not np.asarray(image)[:, :MARGIN_WIDTH].any()


def test_default_key_is_outside_export(cli, run_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("first", "second"):
        cli("export", run_directory, "--out", name, "--deidentify")
    assert (tmp_path / "config/pdrscan/deidentification.key").exists()
    assert read_csv("first/results.csv") == read_csv("second/results.csv")


@pytest.mark.parametrize("name", ["notes.txt", "referrals.csv"])
def test_deidentified_export_refuses_user_file(name, cli, run_directory):
    cli("export", run_directory, "--out", "export")
    Path("export", name).write_text("Zebedee")
    outcome = cli("export", run_directory, "--out", "export", "--deidentify", "--key", "key")
    [kept_path] = Path("export").glob(f"{Path(name).stem}*")
    assert outcome.exit_code == 2
    assert kept_path.name in outcome.output
    assert kept_path.read_text() == "Zebedee"


def test_export_refuses_run_as_output(cli, run_directory):
    outcome = cli("export", run_directory, "--out", run_directory)
    assert outcome.exit_code == 2
    assert "would be overwritten" in outcome.output


def test_export_reports_missing_image(cli, demo_images):
    save_image(demo_images["healthy"], "camera/1_left.jpg")
    cli("screen", "camera", "--out", "run")
    shutil.rmtree("camera")
    outcome = cli("export", "run", "--out", "export")
    assert outcome.exit_code == 1
    assert "1_left.jpg" in outcome.output
    assert read_csv("export/results.csv")[0]["file"] == ""
