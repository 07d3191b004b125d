import pytest

from pdrscan.core.result import ImageMetadata
from pdrscan.screening.filenames import merge_metadata, parse_eye, parse_filename


@pytest.mark.parametrize(
    ("name", "expected_patient", "expected_eye"),
    [
        ("10_left.jpeg", "10", "left"),
        ("0_left.jpeg", "0", "left"),
        ("ab12-OD-2.png", "ab12", "right"),
        ("ab12-OD2.png", "ab12", "right"),
        ("20_right (2).jpg", "20", "right"),
        ("20_right_macula.jpg", "20", "right"),
        ("Copy of 20_right.jpg", "20", "right"),
        ("0071 RE.jpg", "0071", "right"),
        ("0071_OI_0002.jpg", "0071", "left"),
        ("Le_R_12_OS.jpg", "Le_R_12", "left"),
        ("20_left_right.jpg", "20", None),
        ("IMG_OD_1.jpg", "", "right"),
        ("OS.jpg", "", "left"),
        ("20260304_OD.jpg", "", "right"),
        ("cam1_OD_0066001.jpg", "", "right"),
        ("IMG_0001.jpg", "", None),
        ("smith_r.jpg", "", None),
        ("20_bright.jpg", "", None),
    ],
)
def test_parse_filename(name, expected_patient, expected_eye):
    metadata = parse_filename(name)
    assert metadata.patient == expected_patient
    assert metadata.eye == expected_eye


def test_parse_filename_reads_date_after_eye():
    metadata = parse_filename("20_left_20260304_143000.jpg")
    assert metadata == ImageMetadata("20", "left", date="2026-03-04")


@pytest.mark.parametrize("text", ["L", "os", "LE", "OI", "Left eye", "O.S.", "Ｌｅｆｔ"])
def test_parse_eye_accepts_spelling(text):
    assert parse_eye(text) == "left"


def test_merge_metadata_skips_placeholder_id():
    merged = merge_metadata(ImageMetadata("ANON", "left"), ImageMetadata("7", "right"))
    assert merged == ImageMetadata("7", "left")
