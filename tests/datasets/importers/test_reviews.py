"""Exports of readings. Each test starts from a copy of the version-1 fixtures."""

import hashlib
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from helpers import make_dicom_dataset, read_csv, save_image, write_csv
from import_helpers import read_visible_files
from PIL import Image, ImageDraw
from reading_helpers import make_reading
from run_helpers import get_snapshot, load_small_image, save_unique_image

from pdrscan.core.annotations import find_grader_reading
from pdrscan.datasets.dataset import open_dataset
from pdrscan.datasets.masks import read_mask
from pdrscan.storage.review_database import ReviewDatabase

FIXTURES = Path(__file__).parents[2] / "fixtures/v1"
NV_IMAGE, ADJUDICATED_IMAGE, DISPUTED_IMAGE = "synthetic_nv.jpg", "2_right.jpg", "3_left.jpg"
UNREAD_IMAGE = "synthetic_nv.dcm"
START_TIME = datetime(2030, 1, 1, tzinfo=UTC)
MINUTES = count()
TIMEOUT_SECONDS = 300
# For each n, exports into a copy of the data set, and kills that before its n-th rename or delete.
KILL_SCRIPT = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from pdrscan.workflows.import_dataset import import_dataset

for kill_index in itertools.count():
    output_directory = shutil.copytree("set", Path(f"killed/{kill_index}").absolute())
    if os.fork() == 0:
        indices = itertools.count()
        def kill_at_index(event, arguments):
            if event in ("os.rename", "os.remove") and "killed" in str(arguments[0]):
                if next(indices) == kill_index:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill_at_index)
        import_dataset("reviews", Path("run"), output_directory)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def make_square(tool, left=40):
    points = [[left, 40], [left + 30, 40], [left + 30, 70], [left, 70]]
    return {"tool": tool, "rings": [points], "radius": 3}


def add_reading(name, grader, category, run="run", **fields):
    entries = get_snapshot(run).entries.values()
    (entry,) = (entry for entry in entries if Path(entry.path).name == name)
    image_fields = {key: getattr(entry, key) for key in ("key", "path", "sha256")}
    image_fields |= {"width": entry.result.width, "height": entry.result.height}
    at = (START_TIME + timedelta(minutes=next(MINUTES))).isoformat()
    reading = make_reading(grader, category, at=at, **image_fields, **fields)
    database = ReviewDatabase(Path(run))
    previous = find_grader_reading(database.get_history(entry.sha256), grader, reading.mode)
    database.add_reading(reading, replaces=previous and previous.id)


def get_row(name):
    (row,) = (row for row in read_csv("set/labels.csv") if row["original"] == name)
    return row


def edit_row(name, **cells):
    rows = [dict.fromkeys(cells, "") | row for row in read_csv("set/labels.csv")]
    write_csv(
        Path("set/labels.csv"), [row | cells if row["original"] == name else row for row in rows]
    )


def get_mask_path(name, lesion="nv"):
    return Path("set/masks", lesion, "reviews", f"{Path(get_row(name)['image']).stem}.png")


@pytest.fixture
def export(cli, tmp_path):
    """Return a function that exports a run into `set`. `other_run` is `run` with no readings."""
    for name in ("images", "run"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    shutil.copy(FIXTURES / "manifest.csv", tmp_path)
    shutil.copytree("run", "other_run", ignore=shutil.ignore_patterns("reviews.sqlite", "dropped"))

    def export_run(run="run", *options, exit_code=0):
        result = cli("data", "import", "reviews", run, "--out", "set", *options)
        assert result.exit_code == exit_code, result.output
        return result.output

    return export_run


@pytest.fixture(params=["version 1", "current"])
def existing_export(request, export):
    """Create `set` as the export of `run` in either format."""
    if request.param == "current":
        export()
    else:
        shutil.copytree(FIXTURES / "reviews_dataset", "set")


@pytest.mark.parametrize(
    ("category", "grade", "expected"),
    [
        ("no_nv", 3, ("no_nv", "3", "no", "nv")),
        ("past_nv", None, ("past_nv", "", "yes", "")),
        ("ambiguous", 4, ("", "4", "yes", "")),
        ("", 2, ("", "2", "no", "")),
    ],
)
def test_export_writes_chosen_labels(category, grade, expected, export):
    add_reading(UNREAD_IMAGE, "Ada", category, grade=grade)
    export()
    row = get_row(UNREAD_IMAGE)
    assert (row["category"], row["grade"], row["pdr"], row["outlined"]) == expected


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([make_square("model"), make_square("eraser", 200)], "nv: model outline accepted by Ada"),
        ([make_square("model"), make_square("eraser")], "nv: model outline corrected by Ada"),
        ([make_square("eraser")], ""),
    ],
)
def test_export_disregards_ineffective_eraser(shapes, expected, export):
    add_reading(UNREAD_IMAGE, "Ada", "active_nv", masks={"nv": shapes})
    export()
    assert get_row(UNREAD_IMAGE)["masks_by"] == expected


def test_adjudication_exports_upheld_mask(export):
    add_reading(UNREAD_IMAGE, "Ada", "active_nv", masks={"nv": [make_square("polygon")]})
    add_reading(UNREAD_IMAGE, "Ben", "ambiguous", masks={"nv": [make_square("polygon", 100)]})
    add_reading(UNREAD_IMAGE, "Cy", "active_nv", mode="adjudicating")
    export()
    mask = read_mask(get_mask_path(UNREAD_IMAGE))
    assert mask[55, 55] == 255
    assert mask[55, 115] == 0


def test_export_separates_reused_file_name(cli, export):
    for week, category in enumerate(("active_nv", "no_nv")):
        save_unique_image("inbox/IMG_0001.jpg", week)
        assert cli("screen", "inbox", "--out", "weekly", "--workers", "1").exit_code == 0
        add_reading("IMG_0001.jpg", "Ada", category, "weekly")
        export("weekly")
    samples = open_dataset("set").samples
    assert [sample.category for sample in samples] == ["active_nv", "no_nv"]
    assert samples[0].path.read_bytes() != samples[1].path.read_bytes()


def test_export_marks_wide_field(cli, export):
    Path("inbox").mkdir()
    dicom_dataset = make_dicom_dataset(load_small_image(), HorizontalFieldOfView=200)
    dicom_dataset.save_as("inbox/wide.dcm", enforce_file_format=True)
    cli("screen", "inbox", "--out", "wide_run", "--workers", "1")
    add_reading("wide.dcm", "Ada", "active_nv", "wide_run")
    export("wide_run")
    assert get_row("wide.dcm")["field"] == "wide"


@pytest.mark.usefixtures("existing_export")
class TestSecondExport:
    def test_changes_nothing(self, export):
        expected_rows, expected_files = read_csv("set/labels.csv"), read_visible_files("set")
        export()
        files = read_visible_files("set")
        assert read_csv("set/labels.csv") == expected_rows
        assert files.keys() == expected_files.keys() | {"reviews.json"}
        assert all(files[name] == expected_files[name] for name in files if "/" in name)

    def test_applies_new_reading(self, export):
        add_reading(NV_IMAGE, "Cy", "no_nv", mode="adjudicating", grade=2)
        export()
        assert get_row(NV_IMAGE)["category"] == "no_nv"
        assert get_row(NV_IMAGE)["grade"] == "2"
        assert not get_mask_path(NV_IMAGE).exists()

    def test_applies_withdrawal(self, export):
        add_reading("4_left.jpg", "Ada", "")
        export()
        assert get_row("4_left.jpg")["category"] == ""
        assert get_row("4_left.jpg")["outlined"] == ""

    def test_keeps_edits(self, export):
        edit_row(ADJUDICATED_IMAGE, category="ambiguous", patient="0071", note="checked")
        edited_mask = np.flipud(read_mask(get_mask_path(NV_IMAGE)))
        save_image(edited_mask, get_mask_path(NV_IMAGE))
        add_reading(ADJUDICATED_IMAGE, "Cy", "past_nv", mode="adjudicating")
        add_reading(NV_IMAGE, "Cy", "no_nv", mode="adjudicating")
        assert "kept the existing values" in export()
        export()
        row = get_row(ADJUDICATED_IMAGE)
        assert (row["category"], row["pdr"]) == ("ambiguous", "no")
        assert (row["patient"], row["note"]) == ("0071", "checked")
        assert np.array_equal(read_mask(get_mask_path(NV_IMAGE)), edited_mask)

    def test_runs_dispute_until_adjudicated(self, export):
        expected_mask = read_mask(get_mask_path(NV_IMAGE))
        add_reading(NV_IMAGE, "Cy", "no_nv", "other_run")
        assert "the graders disagree" in export("other_run")
        assert get_row(NV_IMAGE)["category"] == ""
        assert get_row(NV_IMAGE)["outlined"] == ""
        add_reading(NV_IMAGE, "Di", "active_nv", "other_run", mode="adjudicating")
        export("other_run")
        assert get_row(NV_IMAGE)["category"] == "active_nv"
        assert np.array_equal(read_mask(get_mask_path(NV_IMAGE)), expected_mask)

    def test_first_run_does_not_end_dispute(self, export):
        add_reading(NV_IMAGE, "Cy", "no_nv", "other_run")
        export("other_run")
        export()
        assert get_row(NV_IMAGE)["category"] == ""

    def test_third_grader_does_not_end_dispute(self, export):
        add_reading(DISPUTED_IMAGE, "Cy", "no_nv", "other_run")
        export("other_run")
        assert get_row(DISPUTED_IMAGE)["category"] == ""

    def test_updates_row_of_archived_image(self, export):
        add_reading(DISPUTED_IMAGE, "Cy", "active_nv", mode="adjudicating")
        shutil.rmtree("images")
        export()
        assert get_row(DISPUTED_IMAGE)["category"] == "active_nv"

    def test_refuses_deidentification(self, export):
        output = export("run", "--deidentify", "--key", "key", exit_code=2)
        assert "has readings with identifiers" in output

    @pytest.mark.skipif(os.name != "posix", reason="needs fork")
    def test_is_atomic_under_kill(self, cli, export):
        add_reading(NV_IMAGE, "Cy", "no_nv", mode="adjudicating")
        add_reading(
            DISPUTED_IMAGE,
            "Cy",
            "active_nv",
            mode="adjudicating",
            masks={"nv": [make_square("polygon")]},
        )
        add_reading(UNREAD_IMAGE, "Cy", "past_nv", masks={"laser": [make_square("polygon")]})
        subprocess.run([sys.executable, "-c", KILL_SCRIPT], check=True, timeout=TIMEOUT_SECONDS)
        old_files = read_visible_files("set")
        export()
        new_files = read_visible_files("set")
        states = []
        for directory in Path("killed").iterdir():
            open_dataset(directory)
            states.append([old_files, new_files].index(read_visible_files(directory)))
            assert cli("data", "import", "reviews", "run", "--out", directory).exit_code == 0
            assert read_visible_files(directory) == new_files
        assert states.count(0) >= 1
        assert states.count(1) >= 6


def test_migration_restores_lost_mask(export):
    shutil.copytree(FIXTURES / "reviews_dataset", "set")
    expected_mask = read_mask(get_mask_path(NV_IMAGE))
    get_mask_path(NV_IMAGE).unlink()
    export()
    assert np.array_equal(read_mask(get_mask_path(NV_IMAGE)), expected_mask)


def test_export_keeps_row_deleted(export):
    export()
    write_csv(Path("set/labels.csv"), read_csv("set/labels.csv")[1:])
    export()
    assert len(read_csv("set/labels.csv")) == 4


def test_export_mentions_identifiers(export):
    assert "includes identifiers" in export()


def test_deidentified_export_has_no_identifier(cli, export):
    image = Image.fromarray(np.pad(load_small_image(), ((0, 0), (90, 90), (0, 0))))
    ImageDraw.Draw(image).text((4, 4), "Zebedee", fill="white")
    jpeg_path = save_image(image, Path("inbox/Quillfeather7_left.jpg"), comment="Zebedee")
    tags = {
        "PatientID": "Quillfeather8",
        "PatientName": "Zebedee",
        "AcquisitionDateTime": "20260304",
    }
    dicom_dataset = make_dicom_dataset(load_small_image(), StudyDate="20260304", **tags)
    dicom_dataset.save_as("inbox/Quillfeather.dcm", enforce_file_format=True)
    cli("screen", "inbox", "--out", "named_run", "--workers", "1")
    for name in (jpeg_path.name, "Quillfeather.dcm"):
        fields = {
            "comment": "Zebedee",
            "patient": "Quillfeather7",
            "masks": {"nv": [make_square("polygon")]},
        }
        add_reading(name, "Wolfram", "active_nv", "named_run", **fields)
    for _ in range(2):
        export("named_run", "--deidentify", "--key", "key")
    paths = [path for path in Path("set").rglob("*") if path.is_file()]
    content = b"".join(bytes(path) + path.read_bytes() for path in paths).lower()
    sha256 = hashlib.sha256(jpeg_path.read_bytes()).hexdigest()
    for identifier in (
        "quillfeather",
        "zebedee",
        "wolfram",
        "2026-03-04",
        "2030-01-01",
        "inbox",
        sha256,
    ):
        assert identifier.encode() not in content
    jpeg_sample, dicom_sample = open_dataset("set").samples
    assert jpeg_sample.has_patient_id
    assert dicom_sample.cells["date"].startswith("202")
    assert not np.asarray(Image.open(jpeg_sample.path))[:30, :80].any()
    assert cli("data", "check", "set").exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [((), "is de-identified"), (("--deidentify", "--key", "other_key"), "another key")],
)
def test_deidentified_export_refuses_other_key(options, message, export):
    export("run", "--deidentify", "--key", "key")
    assert message in export("run", *options, exit_code=2)
