"""`report.html` in a browser. The results are synthetic, so no test depends on the model."""

import re
import shutil
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
from reading_helpers import make_reading
from referral_helpers import make_exam_image
from report_helpers import make_run_record

from pdrscan.core.annotations import Shape
from pdrscan.imaging.geometry import resize_square
from pdrscan.imaging.io.encoding import encode_jpeg
from pdrscan.referrals.referral_list import ReferralList
from pdrscan.reports.overlays import render_outlines_svg
from pdrscan.reports.report_images import get_report_image_path
from pdrscan.reports.worklist import WorklistWriter
from pdrscan.screening.patient_list import ListedPatient, PatientList, PatientListEntry
from pdrscan.utils.filesystem import write_bytes
from pdrscan.utils.hashing import compute_key

MARKUP = "<img src=x onerror=alert(1)><!--data--><!--<script>{{ 1 }}"
SIZE = 384
NV_POLYGON = [(100.0, 100.0), (160.0, 100.0), (160.0, 160.0), (100.0, 160.0)]
URGENT_FIELDS = {"outlines": {"nv": [NV_POLYGON]}, "nv_area": 2.0, "reason": "NV suspected."}
PREVIOUS_TRANSFORM = cv2.getRotationMatrix2D((SIZE / 2 - 30, SIZE / 2), 12, 1.05)
CARD_HEADINGS = "#cards h2"


class Report:
    """A run directory that has only the report and its images."""

    def __init__(self, directory, thumbnail):
        self.directory, self.thumbnail = directory, thumbnail
        self.url = (directory / "report.html").as_uri()
        self.images, self.writer = [], WorklistWriter(directory)

    def add_image(self, patient, eye, flag="no_pdr_found", *, thumbnail=None, **fields):
        defaults = {"date": "2027-01-04", "width": SIZE, "height": SIZE}
        defaults["field_box"] = (0, 0, SIZE, SIZE)
        image = make_exam_image(patient, eye, flag, **defaults | fields)
        key = compute_key(image.key)
        contents = {"jpg": encode_jpeg(self.thumbnail if thumbnail is None else thumbnail)}
        if image.result.outlines:
            mask = cv2.fillPoly(np.zeros((SIZE, SIZE), np.uint8), [np.int32(NV_POLYGON)], 255)
            contents["svg"] = render_outlines_svg({"nv": mask}, ["nv"])
        files = {get_report_image_path(key, suffix): data for suffix, data in contents.items()}
        for name, content in files.items():
            write_bytes(self.directory / name, content)
        self.images.append(replace(image, key=key, files=list(files)))

    def add_routine_exam(self, patient):
        self.add_image(patient, "left")
        self.add_image(patient, "right")

    def write(self, details_by_patient=None, skipped=()):
        details_by_patient = details_by_patient or {}
        patient_list = PatientList(
            tuple({header: None for details in details_by_patient.values() for header in details}),
            {
                patient: ListedPatient([PatientListEntry("", details)])
                for patient, details in details_by_patient.items()
            },
        )
        self.referrals = ReferralList(self.images, patient_list)
        self.writer.write(self.referrals, make_run_record(), skipped=skipped)
        return self.url


@pytest.fixture
def report(tmp_path, retina_image):
    return Report(tmp_path, resize_square(retina_image, SIZE))


@pytest.fixture
def clinic_url(report):
    previous_thumbnail = cv2.warpAffine(report.thumbnail, PREVIOUS_TRANSFORM, (SIZE, SIZE))
    earlier = {"date": "2026-01-12"}
    report.add_image("112", "left", image="old_l.jpg", thumbnail=previous_thumbnail, **earlier)
    report.add_image(
        "112", "right", image="old_r.jpg", thumbnail=previous_thumbnail[::-1], **earlier
    )
    report.add_image("112", "left", "urgent", **URGENT_FIELDS)
    report.add_image("112", "right")
    report.add_routine_exam("7")
    report.add_image("17", "left", grade=3, is_referable=True)
    report.add_image("17", "right")
    report.add_image("0071", "left")
    report.add_image("", "", image="inbox/IMG_7.jpg")
    report.add_image("", "", "urgent", image="inbox/IMG_8.jpg", p_pdr=0.001, grade=0)
    skipped = [make_exam_image("", "", "skipped", image="notes.txt").result]
    return report.write({"17": {"Name": "Ana Müller", "Age": "7"}, "70": {}}, skipped)


def print_to_text(page, directory):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    page.print_pdf(directory / "report.pdf")
    command = ["pdftotext", directory / "report.pdf", "-"]
    pages = subprocess.check_output(command, text=True).split("\f")[:-1]
    return [" ".join(text.split()) for text in pages]


def test_report_lists_patients_in_calling_order(page, clinic_url):
    page.open(clinic_url)
    assert page.get_texts(CARD_HEADINGS) == [
        "Patient 112",
        "No patient: IMG_8.jpg",
        "Patient 17",
        "Patient 0071",
        "Patient 70",
        "No patient: IMG_7.jpg",
        "Patient 7",
    ]
    assert page.get_text("#totals") == "5 patients · 5 exams · 11 images, 2 without a patient"
    assert page.get_texts("#filters button") == [
        "All 5 + 2 images",
        "Urgent 1 + 1 image",
        "Refer 1",
        "Retake 2",
        "Unassigned 1",
        "Routine 1",
    ]
    assert "New PDR since 2026-01-12" in page.get_texts("#cards article")[0]
    assert "decided by the model" in page.get_texts("#cards article")[0]


def test_later_routine_exam_settles_only_a_retake(page, report):
    for patient, earlier_flag in (("1", "ungradable"), ("2", "urgent")):
        report.add_image(patient, "left", earlier_flag, date="2026-12-01")
        report.add_routine_exam(patient)
    page.open(report.write())
    assert page.get_texts(CARD_HEADINGS) == ["Patient 2", "Patient 1"]
    assert page.get_texts(".badge") == ["Urgent", "Routine"]
    assert page.get_texts(".other-exams a") == ["2027-01-04: Routine", "2026-12-01: Retake"]


def test_search_is_exact_and_ignores_filter(page, clinic_url):
    page.open(clinic_url)
    page.click("#filters button", "Refer")
    expected_headings = {
        "7": ["Patient 7"],
        "patient 112": ["Patient 112"],
        " ID: 0071 ": ["Patient 0071"],
        "müller ana": ["Patient 17"],
        "img_7": ["No patient: IMG_7.jpg"],
        "old_l.jpg": ["Patient 112"],
        "11": [],
        "71": [],
    }
    for query, expected in expected_headings.items():
        page.fill("#search", query)
        assert page.get_texts(CARD_HEADINGS) == expected, query
    page.click("#no-match button", "0071")
    assert page.get_texts(CARD_HEADINGS) == ["Patient 0071"]


def test_cards_agree_with_outcome(page, clinic_url):
    page.open(clinic_url)
    _, lone_outline_card, referable_card, *_ = page.get_texts("#cards article")
    assert "grade 0" not in lone_outline_card
    assert re.search(r"Left eye\s+Referable\s+\(est. grade 3\)", referable_card)
    colors = page.evaluate(
        "return [...document.querySelectorAll('.badge, .status')]"
        ".map((element) => getComputedStyle(element).getPropertyValue('--accent'))"
    )
    for red, green, blue in (bytes.fromhex(color[1:]) for color in colors):
        assert green < max(red, blue)


def test_reload_keeps_state(page, clinic_url):
    page.open(clinic_url)
    page.click("#tabs button", "Images")
    page.click("#filters button", "Urgent")
    page.click(".zoom")
    page.press("ArrowRight", "3")
    page.reload()
    page.wait_for_text("dialog h2", "IMG_8.jpg")
    page.press("Escape")
    page.wait_for_count("dialog", 0)
    assert page.get_texts("[aria-pressed=true]") == ["Images", "Heat map", "Urgent 2"]
    assert page.get_text(".heat-scale").split() == ["probability", "5%", "100%"]


def test_image_list_includes_skipped_files(page, clinic_url):
    page.open(f"{clinic_url}#tab=images")
    assert len(page.get_texts(CARD_HEADINGS)) == 12
    assert page.get_texts(CARD_HEADINGS)[-1] == "notes.txt"


def test_pagination_reaches_every_patient(page, report):
    page.open(report.write({f"P{index:03}": {} for index in range(60)}))
    first_page_headings = page.get_texts(CARD_HEADINGS)
    page.click("#next")
    headings = first_page_headings + page.get_texts(CARD_HEADINGS)
    assert headings == [f"Patient P{index:03}" for index in range(60)]


def test_user_text_is_not_markup(page, report):
    reading = make_reading(MARKUP, "active_nv", comment=MARKUP)
    report.add_image(MARKUP, "left", image=f"{MARKUP}.png", readings=[reading])
    page.open(report.write({MARKUP: {MARKUP: MARKUP}}))
    page.click(f"{CARD_HEADINGS} a")
    page.wait_for_text("#sheet h2", f"Patient {MARKUP}")
    assert page.get_texts("#sheet .comment") == [f"{MARKUP}: {MARKUP}"]
    assert page.find_elements("img[src=x]") == []


def test_grader_decision_replaces_model_findings(page, report):
    report.add_image("5", "left", "urgent", **URGENT_FIELDS)
    report.add_image("5", "right")
    page.open(report.write())
    assert len(page.find_elements(".outlines")) == 1

    report.referrals.update_readings("5_left_urgent.jpg", [make_reading("Ada", "no_nv", grade=1)])
    report.writer.write(report.referrals, make_run_record())
    page.click("#reload")

    page.wait_for_text("#cards article", "decided by Ada")
    assert page.get_texts(".badge") == ["Routine"]
    assert "suspected" not in page.get_text("#cards")
    assert page.find_elements(".outlines path, img.outlines") == []
    assert page.find_elements("#reload") == []


def test_grader_outline_is_drawn_in_crop_coordinates(page, report):
    masks = {"nv": [Shape(tool="polygon", rings=[NV_POLYGON])]}
    reading = make_reading("Ada", "active_nv", masks=masks)
    # The crop of 384 pixels starts at x = 50, and extends 42 pixels above the image.
    geometry = {"width": 500, "height": 300, "field_box": (50, 0, 434, 300)}
    report.add_image("5", "left", readings=[reading], **geometry)
    page.open(report.write())
    box = page.evaluate(
        "const { x, y, width } = document.querySelector('.outlines path').getBBox();"
        "return [x, y, width]"
    )
    np.testing.assert_allclose(np.array(box) / 2, [50, 142, 60], atol=1.5)


def test_missing_thumbnail_is_reported(page, report):
    report.add_image("5", "left")
    url = report.write()
    (report.directory / report.images[0].files[0]).unlink()
    page.open(url)
    page.wait_for_text("#cards article", "File missing")


def test_flicker_aligns_previous_visit(page, clinic_url):
    page.open(clinic_url)
    page.click(f"{CARD_HEADINGS} a", "112")
    page.wait_for_count(".comparison", 2)
    right_eye_text, left_eye_text = page.get_texts(".comparison .heading")
    assert "Not aligned" in right_eye_text
    assert "Flicker" not in right_eye_text
    assert "Aligned on the vessels" in left_eye_text

    page.click("button", "Flicker")
    previous_point = PREVIOUS_TRANSFORM @ (120, 250, 1) / SIZE
    displayed_point = page.evaluate(
        """const layers = document.querySelector(".flicker .previous .layers");
        const size = layers.offsetWidth;
        const { x, y } = new DOMMatrix(getComputedStyle(layers).transform)
          .transformPoint({ x: arguments[0] * size, y: arguments[1] * size });
        return [x / size, y / size];""",
        *previous_point.tolist(),
    )
    np.testing.assert_allclose(np.array(displayed_point) * SIZE, (120, 250), atol=2)
    get_opacity = "return getComputedStyle(document.querySelector('.flicker .previous')).opacity"
    page.wait_until(lambda: page.evaluate(get_opacity) == "0")
    page.wait_until(lambda: page.evaluate(get_opacity) == "1")


@pytest.mark.usefixtures("clinic_url")
def test_writer_reuses_stored_registrations(report):
    expected_content = (report.directory / "report.html").read_bytes()
    for path in report.directory.rglob("*.jpg"):
        path.unlink()
    skipped = [make_exam_image("", "", "skipped", image="notes.txt").result]
    WorklistWriter(report.directory).write(report.referrals, make_run_record(), skipped=skipped)
    assert (report.directory / "report.html").read_bytes() == expected_content


def test_printed_report_has_required_fields(page, clinic_url, tmp_path):
    page.open(f"{clinic_url}#exam=112/2027-01-04")
    [text] = print_to_text(page, tmp_path)
    expected_texts = [
        *("Patient 112", "2027-01-04", "Urgent", "NV suspected", "the model", "Right eye"),
        *("Left eye", "model 0123456789ab", "For research use only", "Macular oedema"),
    ]
    assert [expected for expected in expected_texts if expected not in text] == []
    assert "All images" not in text


def test_printed_report_fits_long_texts_on_one_page(page, report, tmp_path):
    long_text = "Long text. " * 150
    readings = [make_reading(name * 20, "active_nv", comment=long_text) for name in ("Ada", "Ben")]
    for index in range(12):
        eye = ("left", "right")[index % 2]
        report.add_image("5", eye, image=f"{'x' * 200}{index}.jpg", readings=readings)
    url = report.write({"5": {f"{long_text}{index}": long_text for index in range(30)}})
    page.open(f"{url}#exam=5/2027-01-04")
    [text] = print_to_text(page, tmp_path)
    assert "For research use only" in text
