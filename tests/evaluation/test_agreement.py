"""Inter-grader agreement."""

import pytest
from reading_helpers import make_reading
from sklearn.metrics import cohen_kappa_score

from pdrscan.core.annotations import Shape
from pdrscan.evaluation.agreement import Blinding, compute_agreements

ADA_CATEGORIES = ["no_nv", "no_nv", "active_nv", "active_nv", "past_nv"]
BO_CATEGORIES = ["no_nv", "active_nv", "active_nv", "no_nv", "past_nv"]


def make_blind_histories():
    return [
        [
            make_reading("Ada", ada_category, mode="blind", patient=str(index)),
            make_reading("Bo", bo_category, mode="blind", patient=str(index)),
        ]
        for index, (ada_category, bo_category) in enumerate(
            zip(ADA_CATEGORIES, BO_CATEGORIES, strict=True)
        )
    ]


def make_rectangle_masks(right):
    rectangle = Shape(tool="polygon", rings=[[(0, 0), (right, 0), (right, 32), (0, 32)]])
    return {"nv": [rectangle]}


def test_kappa_matches_scikit_learn():
    (agreement,) = compute_agreements(make_blind_histories())
    assert agreement.kappa.value == pytest.approx(cohen_kappa_score(ADA_CATEGORIES, BO_CATEGORIES))
    assert agreement.image_count == 5


def test_later_readings_keep_blind_kappa():
    histories = make_blind_histories()
    (expected,) = compute_agreements(histories)
    for history in histories:
        history += [
            make_reading("Ada", "no_nv"),
            make_reading("Bo", "no_nv"),
            make_reading("Bo", "no_nv", mode="blind"),
        ]
    blind, assisted = compute_agreements(histories)
    assert blind == expected
    assert assisted.blinding == Blinding.ASSISTED


def test_mixed_modes_are_reported_apart():
    mixed_history = [make_reading("Ada", "no_nv"), make_reading("Bo", "no_nv", mode="blind")]
    agreements = compute_agreements([mixed_history, *make_blind_histories()])
    assert [agreement.blinding for agreement in agreements] == [Blinding.BLIND, Blinding.MIXED]
    assert [agreement.image_count for agreement in agreements] == [5, 1]


@pytest.mark.parametrize(
    "bo_readings",
    [
        [make_reading("Bo", "no_nv", mode="adjudicating")],
        [make_reading("Bo", "no_nv"), make_reading("Bo", "")],
    ],
    ids=["adjudication", "withdrawal"],
)
def test_agreement_excludes(bo_readings):
    assert compute_agreements([[make_reading("Ada", "no_nv"), *bo_readings]]) == []


def test_dice_of_nested_masks():
    history = [
        make_reading("Ada", "active_nv", masks=make_rectangle_masks(right=16)),
        make_reading("Bo", "active_nv", masks=make_rectangle_masks(right=32)),
    ]
    (agreement,) = compute_agreements([history])
    assert agreement.dice["nv"].value == pytest.approx(2 / 3, abs=0.01)
