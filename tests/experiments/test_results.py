import numpy as np
import pytest

from pdrscan.datasets.dataset import open_dataset
from pdrscan.evaluation.segmentation import evaluate_segmentation
from pdrscan.experiments.arms import Arm
from pdrscan.experiments.results import SegmenterResults, StudyResults

TRUE_LABELS = [0, 0, 0, 3]


def compute_metrics(baseline_labels, is_marked):
    rows = [
        {"image": f"{index}.png", "category": "active_nv" if label else "no_nv", "split": "test"}
        for index, label in enumerate(TRUE_LABELS)
    ]
    dataset = open_dataset(rows)
    mask = np.full((2, 2), 255, np.uint8)
    segmentation = evaluate_segmentation("patient", np.full((2, 2), is_marked), mask, 0.5)
    return StudyResults(
        dataset=dataset,
        test_samples=dataset.samples,
        probabilities={
            Arm.BASELINE: [np.eye(4)[baseline_labels]],
            Arm.ASSISTED: [np.eye(4)[TRUE_LABELS]],
        },
        segmenter=SegmenterResults(
            segmentation_results={"nv": [segmentation]}, examples=[], train_count=1, val_count=1
        ),
    ).compute_metrics()


@pytest.mark.parametrize(
    ("baseline_labels", "is_marked", "expected_start"),
    [
        (TRUE_LABELS, True, "No effect of the map is established"),
        (TRUE_LABELS, False, "The segmenter marks no nv"),
        ([0, 0, 0, 0], True, "A classifier predicts one class for every image: baseline in 1 of 1"),
    ],
)
def test_conclusion_leads_with_failures(baseline_labels, is_marked, expected_start):
    assert compute_metrics(baseline_labels, is_marked)["conclusion"].startswith(expected_start)


def test_majority_class_accuracy():
    majority_class = compute_metrics(TRUE_LABELS, is_marked=True)["majority_class"]
    assert majority_class["name"] == "no_nv"
    assert majority_class["accuracy"].value == 0.75


def test_perfect_small_sample_has_wide_intervals():
    metrics = compute_metrics(TRUE_LABELS, is_marked=True)
    assert metrics["arms"]["assisted"]["accuracy_mean"].low < 0.5
    assert metrics["against_baseline"]["assisted"]["accuracy"]["difference"].low < -0.5
