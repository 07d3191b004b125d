"""From a camera's export and a patient list to the referral list, through the command line."""

from pathlib import Path

import openpyxl
from helpers import read_csv, save_image
from reading_helpers import make_reading

from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.utils.hashing import compute_sha256
from pdrscan.workflows.run_session import RunSession


def get_column(path, column):
    return {row["patient"]: row[column] for row in read_csv(path)}


def test_nested_export_and_xlsx_give_referrals(cli, demo_images):
    kinds_by_name = {
        "0071/2026-03-25/cap_OD_1.jpg": "diseased",
        "0071/2026-03-25/cap_OS_1.jpg": "healthy",
        "0072/2026-03-25/cap_OD_1.jpg": "blurred",
        "0072/2026-03-25/cap_OD_2.jpg": "healthy",
        "0072/2026-03-25/cap_OS_1.jpg": "healthy",
        "0073/2026-03-26/cap_OS_1.jpg": "healthy",
        "IMG_0001.jpg": "healthy",
    }
    for name, kind in kinds_by_name.items():
        save_image(demo_images[kind], f"export/{name}", quality=95)
    workbook = openpyxl.Workbook()
    for row in [["Week 13"], ["Patient ID", "Phone"], *([f"007{n}", f"555-{n}"] for n in "1234")]:
        workbook.active.append(row)
    workbook.save("list.xlsx")

    options = ("--pattern", "{patient}/{date}/cap_{eye}_*", "--manifest", "list.xlsx")
    outcome = cli("screen", "export", "--out", "run", *options)

    assert "No patient is known for 1 of 7 images" in outcome.output
    columns = ("patient", "date", "image_count", "outcome", "Phone")
    assert [tuple(map(row.get, columns)) for row in read_csv("run/referrals.csv")] == [
        ("0071", "2026-03-25", "2", "urgent", "555-1"),
        ("0073", "2026-03-26", "1", "retake", "555-3"),
        ("0074", "", "0", "retake", "555-4"),
        ("", "", "1", "unassigned", ""),
        ("0072", "2026-03-25", "3", "routine", "555-2"),
    ]
    assert sum(int(row["photographs"]) for row in read_csv("run/patients.csv")) == 7


def test_upload_and_reading_reach_patient_outputs(cli, demo_images):
    image_path = save_image(demo_images["healthy"], "clinic/1_left.png")
    upload_path = save_image(demo_images["diseased"], "2_right.png")
    cli("screen", "clinic", "--out", "run")
    reading = make_reading("Ada", "active_nv", sha256=compute_sha256(Path(image_path)))
    ReviewDatabase(Path("run")).add_reading(reading, None)
    with RunSession.open("run") as session:
        session.add_upload(Path(upload_path).read_bytes(), upload_path)
        session.refresh_outputs()
    assert get_column("run/patients.csv", "patient_flag") == {"1": "urgent", "2": "urgent"}
    assert get_column("run/referrals.csv", "decided_by") == {"1": "Ada", "2": "model"}


def test_manifest_of_other_month_is_refused(cli, demo_images):
    save_image(demo_images["healthy"], "march/IMG_1.jpg")
    save_image(demo_images["diseased"], "april/IMG_1.jpg")
    Path("march/m.csv").write_text("image,patient\nIMG_1.jpg,7\n")
    outcome = cli("screen", "april", "--out", "run", "--manifest", "march/m.csv")
    assert outcome.exit_code == 2
    assert "march/IMG_1.jpg" in outcome.output
    assert not Path("run").exists()
