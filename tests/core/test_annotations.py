"""The rules that derive a decision from graders' readings."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from reading_helpers import make_reading

from pdrscan.core.annotations import (
    ALLOWED_GRADES,
    MaskOrigin,
    ReadingMode,
    Shape,
    find_grader_reading,
    get_authoritative_masks,
    get_latest_readings,
    get_mask_origin,
    get_standing_decision,
)

BRUSH = Shape(tool="brush", rings=[[(5, 5)]], radius=3)
MODEL_OUTLINE = Shape(tool="model", rings=[[(0, 0), (9, 0), (9, 9)]])
DISPUTE = [make_reading("Ada", "active_nv"), make_reading("Bo", "no_nv")]


def make_adjudication(category, **fields):
    return make_reading("Cy", category, mode="adjudicating", **fields)


def get_mask_graders(readings):
    return {
        lesion: [reading.grader for reading in lesion_readings]
        for lesion, lesion_readings in get_authoritative_masks(readings).items()
    }


@pytest.mark.parametrize(
    ("category", "grade"), [("no_nv", 4), ("active_nv", 2), ("ungradable", 0), ("", 5)]
)
def test_reading_rejects_inconsistent_grade(category, grade):
    with pytest.raises(ValidationError, match="grade must be one of"):
        make_reading("Ada", category, grade=grade)


def test_decision_needs_class_or_grade():
    assert get_standing_decision([make_reading("Ada", "", masks={"nv": [BRUSH]})]) is None


def test_decision_uses_latest_reading():
    decision = get_standing_decision([make_reading("Ada", "no_nv"), make_reading("ADA", "past_nv")])
    assert decision.category == "past_nv"
    assert decision.grade == 4
    assert decision.graders == ("ADA",)


def test_decision_ignores_withdrawn_reading():
    decision = get_standing_decision([*DISPUTE, make_reading("Ada", "")])
    assert decision.graders == ("Bo",)
    assert not decision.is_disputed


@pytest.mark.parametrize(
    ("grades", "is_disputed"), [((0, 1), False), ((2, 3), False), ((1, 2), True)]
)
def test_decision_disputes_referability(grades, is_disputed):
    decision = get_standing_decision(
        [
            make_reading("Ada", "no_nv", grade=grades[0]),
            make_reading("Bo", "no_nv", grade=grades[1]),
        ]
    )
    assert decision.is_disputed == is_disputed
    assert decision.grade == grades[1]


def test_adjudication_settles_dispute():
    decision = get_standing_decision([*DISPUTE, make_adjudication("no_nv")])
    assert decision.category == "no_nv"
    assert decision.graders == ("Cy",)


def test_adjudication_keeps_upheld_grade():
    readings = [make_reading("Ada", "no_nv", grade=3), make_reading("Bo", "active_nv")]
    assert get_standing_decision([*readings, make_adjudication("no_nv")]).grade == 3


def test_withdrawn_adjudication_reopens_dispute():
    readings = [*DISPUTE, make_adjudication("no_nv"), make_adjudication("")]
    assert get_standing_decision(readings).is_disputed


def test_later_reading_reopens_dispute():
    assert get_standing_decision([make_adjudication("no_nv"), *DISPUTE]).is_disputed


def test_later_comment_keeps_adjudication():
    commented = make_reading("Ada", "active_nv", comment="see the disc")
    decision = get_standing_decision([*DISPUTE, make_adjudication("no_nv"), commented])
    assert decision.category == "no_nv"


def test_blind_drawing_keeps_assisted_class():
    drawing = make_reading("Ada", "", mode="blind", masks={"nv": [BRUSH]})
    decision = get_standing_decision([make_reading("Ada", "active_nv"), drawing])
    assert decision.category == "active_nv"


def test_blind_mode_hides_assisted_reading():
    readings = [make_reading("Ada", "no_nv", mode="blind"), make_reading("Ada", "active_nv")]
    assert find_grader_reading(readings, "ada", ReadingMode.BLIND) is readings[0]
    assert find_grader_reading(readings, "ada", ReadingMode.ASSISTED) is readings[1]


@pytest.mark.parametrize(
    ("adjudication", "expected"),
    [
        (make_adjudication("active_nv"), {"laser": ["Bo"], "nv": ["Ada"]}),
        (make_adjudication("ambiguous"), {"laser": ["Bo"], "nv": ["Bo"]}),
        (make_adjudication("no_nv"), {"laser": ["Bo"]}),
        (make_adjudication("active_nv", masks={"nv": [BRUSH]}), {"laser": ["Bo"], "nv": ["Cy"]}),
        (make_adjudication(""), {}),
    ],
)
def test_masks_follow_adjudication(adjudication, expected):
    readings = [
        make_reading("Ada", "active_nv", masks={"nv": [BRUSH]}),
        make_reading("Bo", "ambiguous", masks={"nv": [BRUSH], "laser": [BRUSH]}),
    ]
    assert get_mask_graders([*readings, adjudication]) == expected


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([MODEL_OUTLINE], MaskOrigin.ACCEPTED),
        ([MODEL_OUTLINE, BRUSH], MaskOrigin.CORRECTED),
        ([BRUSH], MaskOrigin.DRAWN),
        ([], MaskOrigin.ABSENT),
    ],
)
def test_mask_origin(shapes, expected):
    assert get_mask_origin(shapes) == expected


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(
            make_reading,
            st.sampled_from(["Ada", "Bo"]),
            st.sampled_from([str(category) for category in ALLOWED_GRADES]),
            mode=st.sampled_from(ReadingMode),
        )
    )
)
def test_new_grader_is_never_ignored(history):
    new_reading = make_reading("Dee", "active_nv")
    decision = get_standing_decision([*history, new_reading])
    assert new_reading in get_latest_readings([*history, new_reading])
    assert decision.is_disputed or decision.category == "active_nv"
