import io
import subprocess
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from dicom_helpers import (
    get_evaluations,
    get_measurement_group,
    get_report_laterality,
    get_segment_laterality,
    list_validation_errors,
    requires_dciodvfy,
)
from helpers import PDRSCAN_COMMAND, make_dicom_dataset, read_csv, save_dicom
from PIL import Image

from pdrscan.core.result import Flag
from pdrscan.reports.dicom import encode_results
from pdrscan.screening.pipeline import screen_source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
MODEL_HASH = "ab" * 32
READERS = {"sr": highdicom.sr.srread, "seg": highdicom.seg.segread}


@pytest.fixture(scope="module")
def pixels(demo_images):
    return np.pad(demo_images["diseased"], ((0, 0), (0, 33), (0, 0)))


@pytest.fixture(scope="module")
def output(pixels, model):
    return screen_source(model, make_dicom_dataset(pixels), "IM1")


@pytest.fixture(scope="module")
def build_results(model):
    def build(output):
        contents = encode_results(output, model.spec.lesions, MODEL_HASH)
        return {kind: READERS[kind](io.BytesIO(content)) for kind, content in contents.items()}

    return build


def replace_result(output, **fields):
    return replace(output, result=replace(output.result, **fields))


def replace_tags(output, **tags):
    """Return `output` with a source that is encoded with `tags` and parsed again."""
    stream = io.BytesIO()
    dataset = make_dicom_dataset(np.zeros((2, 2, 3), np.uint8), **tags)
    dataset.save_as(stream, enforce_file_format=True)
    return replace(output, dicom_dataset=pydicom.dcmread(io.BytesIO(stream.getvalue())))


def make_other_patient_ids(patient_id):
    item = pydicom.Dataset()
    item.PatientID, item.TypeOfPatientID = patient_id, "TEXT"
    return [item]


def test_screen_writes_dicom_results(pixels, tmp_path):
    source_path = save_dicom(pixels, tmp_path / "in/IM1", "jpeg", PatientName="Jane Doe")
    save_dicom(pixels // 2, tmp_path / "in/IM2", StudyInstanceUID="", PatientID="P8")
    command = [*PDRSCAN_COMMAND, "screen", "in", "--out", "run", "--dicom", "--masks"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    segmentation = highdicom.seg.segread(tmp_path / "run/dicom/IM1.seg.dcm")
    planes = segmentation.get_pixels_by_source_instance(
        [pydicom.dcmread(source_path).SOPInstanceUID], segment_numbers=[1]
    )
    mask = np.asarray(Image.open(tmp_path / "run/masks/nv/IM1.png"))
    reasons = {row["patient"]: row["reason"] for row in read_csv(tmp_path / "run/results.csv")}
    assert mask.any()
    assert np.array_equal(planes[0, ..., 0] > 0, mask > 0)
    assert "has no StudyInstanceUID" in reasons["P8"]
    assert "Doe" not in process.stdout + process.stderr


def test_results_reference_source(output, build_results):
    source = output.dicom_dataset
    for dataset in build_results(output).values():
        classes = {e.value for e in dataset.iterall() if e.keyword == "ReferencedSOPClassUID"}
        assert classes == {source.SOPClassUID}
        assert dataset.StudyInstanceUID == source.StudyInstanceUID
        assert dataset.PatientID == source.PatientID


@pytest.mark.parametrize("eye", ["left", "right"])
def test_results_name_eye(eye, output, build_results):
    results = build_results(replace_result(output, eye=eye))
    assert get_report_laterality(results["sr"]) == eye.title()
    assert get_segment_laterality(results["seg"]) == eye.title()


def test_report_holds_scores_and_finding(output, build_results):
    urgent_output = replace_result(output, flag=Flag.URGENT, grade=4, p_referable=0.75)
    report = build_results(urgent_output)["sr"]
    group = get_measurement_group(report)
    measurements = {item.name.value: item.value for item in group.get_measurements()}
    assert measurements["p_pdr"] == output.result.p_pdr
    assert measurements["p_referable"] == 0.75
    assert get_evaluations(report)["flag"] == "urgent"
    assert get_evaluations(report)["grade"] == "4"
    assert group.finding_type.value == "59276001"
    assert not [e for e in report.iterall() if e.keyword == "CodeMeaning" and "_" in e.value]


def test_negative_report_has_grade_and_no_finding(output, build_results):
    report = build_results(replace_result(output, flag=Flag.NO_PDR_FOUND, grade=0))["sr"]
    assert get_evaluations(report)["grade"] == "0"
    assert get_measurement_group(report).finding_type is None


def test_ungradable_image_has_no_segmentation_or_score(demo_images, model, build_results):
    output = screen_source(model, make_dicom_dataset(demo_images["blurred"]), "IM1")
    results = build_results(output)
    assert results.keys() == {"sr"}
    assert get_evaluations(results["sr"]) == {"flag": "ungradable", "gradable": "no"}
    assert get_measurement_group(results["sr"]).get_measurements() == []


def test_unreadable_image_has_error_report(pixels, model, build_results):
    dataset = make_dicom_dataset(pixels)
    dataset.PixelData = dataset.PixelData[:1000]
    results = build_results(screen_source(model, dataset, "IM1"))
    assert results.keys() == {"sr"}
    assert get_evaluations(results["sr"])["flag"] == "error"


def test_segmentation_has_decoded_size(pixels, model, build_results):
    dataset = make_dicom_dataset(pixels, "jpeg")
    dataset.Rows -= 12
    segmentation = build_results(screen_source(model, dataset, "IM1"))["seg"]
    assert (segmentation.Rows, segmentation.Columns) == pixels.shape[:2]


def test_result_uid_depends_on_pixels(output, pixels, model, build_results):
    other_output = replace(output, inference=screen_source(model, pixels[::-1], "").inference)
    first_uid, repeated_uid, other_uid = (
        build_results(item)["sr"].SOPInstanceUID for item in (output, output, other_output)
    )
    assert repeated_uid == first_uid
    assert other_uid != first_uid


def test_results_transcode_text(output, build_results):
    tags = {"StudyDescription": "für Zoë", "OtherPatientIDsSequence": make_other_patient_ids("Ä1")}
    for dataset in build_results(replace_tags(output, **tags)).values():
        assert dataset.PatientName == "Müller^Made-up"
        assert dataset.StudyDescription == "für Zoë"
        assert dataset.OtherPatientIDsSequence[0].PatientID == "Ä1"


@requires_dciodvfy
@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"PatientSex": "U", "PatientBirthDate": "00000000", "PatientAge": "61"},
        {"StudyDate": "2026.03.04", "StudyTime": "10:11:12", "StudyID": "x" * 20},
        {"StudyTime": "999999", "OtherPatientIDsSequence": make_other_patient_ids("Ä1")},
        {"LossyImageCompression": "01", "SOPClassUID": "1.2.826.0.1.3680043.8.498.1"},
    ],
)
def test_results_pass_dciodvfy(tags, output, model, tmp_path):
    contents = encode_results(replace_tags(output, **tags), model.spec.lesions, MODEL_HASH)
    for kind in ("sr", "seg"):
        (tmp_path / kind).write_bytes(contents[kind])
        assert list_validation_errors(tmp_path / kind) == []
