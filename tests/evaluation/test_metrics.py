import numpy as np
import pytest
from sklearn import metrics as reference

from pdrscan.evaluation import metrics


@pytest.mark.parametrize("seed", range(12))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, predictions = rng.integers(0, 4, (2, 80))
    scores = rng.random(80).round(1)
    weights = rng.integers(0, 4, (1, 80)).astype(float)
    assert metrics.compute_auc(labels > 1, scores, weights) == pytest.approx(
        reference.roc_auc_score(labels > 1, scores, sample_weight=weights[0])
    )
    assert metrics.compute_balanced_accuracy(labels, predictions, weights) == pytest.approx(
        reference.balanced_accuracy_score(labels, predictions, sample_weight=weights[0])
    )
    assert metrics.compute_quadratic_kappa(labels, predictions, weights) == pytest.approx(
        reference.cohen_kappa_score(
            labels, predictions, weights="quadratic", sample_weight=weights[0]
        )
    )
    expected_counts = reference.confusion_matrix(labels, predictions).tolist()
    assert metrics.compute_confusion_matrix(labels, predictions, 4) == expected_counts


def test_roc_curve_matches_scikit_learn():
    rng = np.random.default_rng(0)
    is_positive, scores = rng.random(80) < 0.3, rng.random(80).round(1)
    expected = reference.roc_curve(is_positive, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(metrics.compute_roc_curve(is_positive, scores), expected)


def test_calibration_error_weights_bins():
    is_positive = np.array([1, 0, 0, 0, 1, 1], bool)
    probabilities = np.array([0.05] * 4 + [0.9, 1.0])
    error = metrics.compute_calibration_error(is_positive, probabilities, np.ones((1, 6)))
    assert error == pytest.approx(4 / 6 * 0.2 + 2 / 6 * 0.05)
