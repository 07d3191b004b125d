import csv

import pytest
from reading_helpers import make_reading
from referral_helpers import make_exam_image

from pdrscan.referrals.referral_list import ReferralList
from pdrscan.screening.patient_list import ListedPatient, PatientList, PatientListEntry


def write_and_read(referral_list, directory, name):
    referral_list.write_tables(directory)
    with (directory / name).open(newline="") as file:
        return list(csv.DictReader(file))


def assess_with_clear_left_eye(*images):
    [referral] = ReferralList([make_exam_image("1", "left"), *images])
    return referral


@pytest.mark.parametrize(
    ("right_flags", "expected_outcome", "expected_flag"),
    [
        (["no_pdr_found"], "routine", "no_pdr_found"),
        (["no_pdr_found", "ungradable", "urgent"], "urgent", "urgent"),
        (["review", "error"], "refer", "review"),
        (["ungradable"], "retake", "ungradable"),
        (["error"], "retake", "error"),
        ([], "retake", None),
        (["skipped"], "retake", None),
        (["ungradable", "no_pdr_found"], "routine", "no_pdr_found"),
    ],
)
def test_outcome_follows_flags(right_flags, expected_outcome, expected_flag):
    images = [make_exam_image("1", "right", flag) for flag in right_flags]
    row = assess_with_clear_left_eye(*images).as_row()
    assert row["outcome"] == expected_outcome
    assert row["right_flag"] == expected_flag
    assert row["decided_by"] == "model"


@pytest.mark.parametrize(
    ("fields", "expected_outcome", "expected_reason"),
    [
        ({"is_referable": True}, "refer", "Right eye: the model suspects referable retinopathy"),
        ({"is_referable": None, "grade": 3}, "refer", "referable retinopathy"),
        ({"is_referable": None, "grade": None}, "routine", "was not assessed"),
    ],
)
def test_outcome_follows_referable_retinopathy(fields, expected_outcome, expected_reason):
    referral = assess_with_clear_left_eye(make_exam_image("1", "right", **fields))
    assert referral.outcome == expected_outcome
    assert expected_reason in referral.reason


@pytest.mark.parametrize(
    ("flag", "expected"), [("no_pdr_found", "retake"), ("urgent", "urgent"), ("review", "refer")]
)
def test_unknown_eye_does_not_replace_missing_eye(flag, expected):
    assert assess_with_clear_left_eye(make_exam_image("1", "", flag)).outcome == expected


@pytest.mark.parametrize(
    ("model_flag", "choices", "expected"),
    [
        ("no_pdr_found", [("active_nv", None)], "urgent"),
        ("no_pdr_found", [("", 4)], "urgent"),
        ("no_pdr_found", [("no_nv", 3)], "refer"),
        ("no_pdr_found", [("ungradable", None)], "retake"),
        ("no_pdr_found", [("active_nv", None), ("no_nv", None)], "refer"),
        ("ungradable", [("no_nv", None)], "routine"),
        ("urgent", [("past_nv", None)], "refer"),
        ("urgent", [("no_nv", 1)], "routine"),
        ("urgent", [("no_nv", None)], "refer"),
        ("urgent", [("active_nv", None), ("no_nv", None)], "urgent"),
        ("urgent", [("past_nv", None), ("no_nv", None)], "refer"),
    ],
)
def test_grader_decision_replaces_model(model_flag, choices, expected):
    graders = ["Ada", "Ben"][: len(choices)]
    readings = [
        make_reading(grader, category, grade=grade)
        for grader, (category, grade) in zip(graders, choices, strict=True)
    ]
    referral = assess_with_clear_left_eye(
        make_exam_image("1", "right", model_flag, readings=readings)
    )
    assert referral.outcome == expected
    assert referral.decided_by == ", ".join(graders)


def test_decided_by_ignores_grader_of_other_eye():
    left_image = make_exam_image("1", "left", readings=[make_reading("Ada", "no_nv")])
    [referral] = ReferralList([left_image, make_exam_image("1", "right", "urgent")])
    assert referral.decided_by == "model"


def test_update_readings_reaches_both_tables(tmp_path):
    images = [make_exam_image(patient, eye) for patient in "12" for eye in ("left", "right")]
    referral_list = ReferralList(images)
    referral_list.write_tables(tmp_path)
    other_referral = referral_list.get_referral(images[0].key)
    referral_list.update_readings(images[3].sha256, [make_reading("Ada", "active_nv")])
    referral_row = write_and_read(referral_list, tmp_path, "referrals.csv")[0]
    patient_row = write_and_read(referral_list, tmp_path, "patients.csv")[0]
    assert referral_row["patient"] == "2"
    assert (
        referral_row["reason"] == "Right eye: active new vessels, ICDR grade 4, according to Ada."
    )
    assert patient_row["patient_flag"] == "urgent"
    assert referral_list.referrals[1] is other_referral


def test_visits_are_separate_exams():
    dates = ["2026-06-01", "", "2026-01-05"]
    referrals = ReferralList(make_exam_image("1", "left", date=date) for date in dates)
    previous_dates = {
        referral.exam.date: referral.previous_exam and referral.previous_exam.date
        for referral in referrals
    }
    assert previous_dates == {"": None, "2026-01-05": None, "2026-06-01": "2026-01-05"}


def test_images_without_patient_get_own_rows(tmp_path):
    flags = ["no_pdr_found", "ungradable", "urgent", "no_pdr_found"]
    referral_list = ReferralList(make_exam_image("", "left", flag) for flag in flags)
    rows = write_and_read(referral_list, tmp_path, "referrals.csv")
    assert [row["outcome"] for row in rows] == ["urgent", "retake", "unassigned", "unassigned"]
    assert "_left_urgent.jpg" in rows[0]["reason"]
    assert len(write_and_read(referral_list, tmp_path, "patients.csv")) == 4


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        ([("left", "")], "ungradable"),
        ([("left", "2026-01-05"), ("right", "2026-06-01")], "ungradable"),
        ([("left", ""), ("right", "")], "no_pdr_found"),
    ],
)
def test_patient_flag_requires_both_eyes(visits, expected, tmp_path):
    referral_list = ReferralList(make_exam_image("22", eye, date=date) for eye, date in visits)
    rows = write_and_read(referral_list, tmp_path, "patients.csv")
    assert {row["patient_flag"] for row in rows} == {expected}


def test_patient_list_adds_rows_and_columns(tmp_path):
    entries = {
        "1": PatientListEntry("2026-06-01", {"Phone": "+44 1", "Reason": "recall"}),
        "2": PatientListEntry("2026-06-02", {"Phone": "555", "Reason": ""}),
    }
    patients = {patient: ListedPatient([entry]) for patient, entry in entries.items()}
    images = [make_exam_image("1", "left", "urgent", date="2026-01-05")]
    referral_list = ReferralList(images, PatientList(("Phone", "Reason"), patients))
    screened_row, absent_row = write_and_read(referral_list, tmp_path, "referrals.csv")
    assert screened_row["Phone"] == "'+44 1"
    assert screened_row["list_Reason"] == "recall"
    assert "listed visit on 2026-06-01" in screened_row["reason"]
    assert absent_row["outcome"] == "retake"
    assert absent_row["image_count"] == "0"
    assert absent_row["date"] == "2026-06-02"


def test_change_compares_previous_exam():
    visits = [("2026-01-05", "no_pdr_found"), ("2026-06-01", "urgent")]
    images = [make_exam_image("1", "left", flag, date=date) for date, flag in visits]
    assert [referral.change for referral in ReferralList(images)] == ["new_pdr", None]
