from dataclasses import replace
from itertools import product

import pytest
from reading_helpers import make_reading
from referral_helpers import make_exam_image

from pdrscan.referrals.exams import group_into_exams
from pdrscan.referrals.progression import assess_change


def make_state(flag="no_pdr_found", **fields):
    return make_exam_image("7", "left", flag, **fields)


def make_graded_state(category, grade=None, flag="no_pdr_found"):
    return make_state(flag, readings=[make_reading("Ada", category, grade=grade)])


STATES = {
    "grade_0": make_state(),
    "grade_1": make_state(grade=1),
    "grade_2": make_state(grade=2, is_referable=True),
    "grade_3": make_state(grade=3, is_referable=True),
    "doubtful": make_state("review", p_pdr=0.1, grade=3),
    "treated": make_state("review", p_active_nv=0.1),
    "likely": make_state("urgent", p_active_nv=0.5),
    "small_outline": make_state("urgent", p_pdr=0.01, grade=2, nv_area=0.5),
    "large_outline": make_state("urgent", p_pdr=0.01, grade=2, nv_area=1.2),
    "small_nv": make_state("urgent", p_active_nv=0.9, nv_area=0.6),
    "medium_nv": make_state("urgent", p_active_nv=0.9, nv_area=1.4),
    "large_nv": make_state("urgent", p_active_nv=0.9, nv_area=3.0),
    "ungradable": make_state("ungradable"),
    "graded_2": make_graded_state("no_nv", 2, flag="urgent"),
    "graded_3": make_graded_state("no_nv", 3),
    "graded_past": make_graded_state("past_nv"),
    "graded_active": make_graded_state("active_nv"),
    "disputed": make_state(
        readings=[make_reading("Ada", "no_nv"), make_reading("Ben", "active_nv")]
    ),
}


def make_exam(states_by_eye):
    images = [
        replace(STATES[name], result=replace(STATES[name].result, eye=eye))
        for eye, name in states_by_eye.items()
    ]
    return group_into_exams("7", images)[0]


def assess_one_eye(previous_state, state):
    return assess_change(make_exam({"left": previous_state}), make_exam({"left": state}))


@pytest.mark.parametrize(
    ("previous_state", "state", "expected"),
    [
        ("grade_3", "small_nv", "new_pdr"),
        ("grade_0", "treated", "new_pdr"),
        ("doubtful", "small_nv", "new_pdr"),
        ("doubtful", "likely", None),
        ("grade_2", "small_outline", None),
        ("grade_2", "large_outline", "new_pdr"),
        ("graded_2", "graded_active", "new_pdr"),
        ("grade_0", "doubtful", "worse"),
        ("grade_3", "doubtful", None),
        ("grade_0", "grade_1", "stable"),
        ("grade_0", "grade_2", "worse"),
        ("grade_1", "grade_2", None),
        ("grade_2", "grade_3", None),
        ("grade_3", "grade_1", "better"),
        ("graded_2", "graded_3", "worse"),
        ("graded_3", "graded_2", "better"),
        ("treated", "small_nv", "worse"),
        ("graded_past", "graded_active", "worse"),
        ("small_nv", "medium_nv", "stable"),
        ("small_nv", "large_nv", "worse"),
        ("large_nv", "grade_0", "better"),
        ("graded_active", "graded_past", "better"),
        ("graded_active", "grade_0", None),
        ("ungradable", "large_nv", None),
        ("grade_0", "disputed", None),
    ],
)
def test_assess_change_for_one_eye(previous_state, state, expected):
    assert assess_one_eye(previous_state, state) == expected


@pytest.mark.parametrize("state", sorted(STATES.keys() - {"ungradable", "disputed"}))
def test_assess_change_is_stable_for_equal_exams(state):
    assert assess_one_eye(state, state) == "stable"


def test_assess_change_never_worsens_in_both_directions():
    for first, second in product(STATES, repeat=2):
        changes = {assess_one_eye(first, second), assess_one_eye(second, first)}
        assert not changes <= {"worse", "new_pdr"}, (first, second)


@pytest.mark.parametrize(
    ("states_by_eye", "expected"),
    [
        ({"left": "grade_0", "right": "small_nv"}, "new_pdr"),
        ({"left": "ungradable", "right": "grade_2"}, "worse"),
        ({"left": "grade_0", "right": "grade_0"}, "better"),
        ({"left": "grade_0", "right": "ungradable"}, None),
        ({"left": "grade_0"}, None),
        ({"": "grade_0"}, None),
    ],
)
def test_assess_change_combines_eyes(states_by_eye, expected):
    previous_exam = make_exam({"left": "grade_3", "right": "grade_0"})
    assert assess_change(previous_exam, make_exam(states_by_eye)) == expected


def test_assess_change_compares_images_of_unknown_eye():
    assert assess_change(make_exam({"": "grade_0"}), make_exam({"": "small_nv"})) == "new_pdr"
