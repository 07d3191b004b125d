import numpy as np
import pytest

from pdrscan.evaluation.segmentation import compute_segmentation_metrics, evaluate_segmentation

EMPTY_MASK = np.zeros((1, 5), np.uint8)
TARGET_MASK = np.array([[255, 255, 127, 0, 0]], np.uint8)
HALF_OVERLAP = evaluate_segmentation("a", np.array([[1, 0, 1, 1, 0]], bool), TARGET_MASK, 0.9)
FALSE_POSITIVE = evaluate_segmentation("b", np.array([[1, 1, 1, 1, 0]], bool), EMPTY_MASK, 0.8)
TRUE_NEGATIVES = [
    evaluate_segmentation(str(index), EMPTY_MASK > 0, EMPTY_MASK, 0.1) for index in range(20)
]


def test_dice_excludes_empty_masks_and_ignored_pixels():
    metrics = compute_segmentation_metrics([HALF_OVERLAP, *TRUE_NEGATIVES])
    assert metrics["dice"].value == 0.5
    assert metrics["dice"].n == 1
    assert metrics["pooled_dice"].value == 0.5
    assert metrics["iou"].value == pytest.approx(1 / 3)


def test_false_positive_lowers_pooled_dice():
    metrics = compute_segmentation_metrics([HALF_OVERLAP, FALSE_POSITIVE])
    assert metrics["dice"].value == 0.5
    assert metrics["pooled_dice"].value == 0.25
    assert metrics["free_but_marked"].value == 1


def test_pooled_dice_needs_a_lesion():
    assert compute_segmentation_metrics(TRUE_NEGATIVES)["pooled_dice"] is None
