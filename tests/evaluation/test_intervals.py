from functools import partial

import numpy as np
import pytest
from scipy import stats

from pdrscan.evaluation.intervals import estimate_auc, estimate_bounded_metric, estimate_proportion
from pdrscan.evaluation.metrics import compute_mean


def make_patients(count):
    return np.arange(count).astype(str)


def compute_coverage(estimates, true_value):
    return np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates])


@pytest.mark.parametrize(("successes", "count"), [(0, 4), (3, 4), (4, 4), (1, 1), (37, 40)])
def test_proportion_matches_exact_binomial(successes, count):
    estimate = estimate_proportion(np.arange(count) < successes, make_patients(count))
    expected = stats.binomtest(successes, count).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx((expected.low, expected.high))


@pytest.mark.parametrize("count", [4, 40])
def test_proportion_ignores_repeated_images(count):
    is_success, patients = np.arange(count) % 2 == 0, make_patients(count)
    single = estimate_proportion(is_success, patients)
    repeated = estimate_proportion(is_success.repeat(10), patients.repeat(10))
    assert (repeated.low, repeated.high) == pytest.approx((single.low, single.high))


@pytest.mark.parametrize("patient_count", [3, 10, 40])
def test_proportion_covers_clustered_data(patient_count):
    rng = np.random.default_rng(0)
    patients = make_patients(patient_count).repeat(4)
    estimates = [
        estimate_proportion(
            rng.random(len(patients)) < rng.beta(1.8, 0.2, patient_count).repeat(4), patients
        )
        for _ in range(500)
    ]
    assert compute_coverage(estimates, 0.9) >= 0.94


@pytest.mark.parametrize(("positive_count", "auc"), [(3, 0.95), (4, 0.8), (10, 0.97)])
def test_auc_covers_small_samples(positive_count, auc):
    rng = np.random.default_rng(0)
    is_positive = np.arange(positive_count + 12) < positive_count
    means = np.sqrt(2) * stats.norm.ppf(auc) * is_positive
    patients = make_patients(len(means))
    estimates = [estimate_auc(is_positive, rng.normal(means), patients) for _ in range(150)]
    assert compute_coverage(estimates, auc) >= 0.94


def test_perfect_auc_has_wide_interval():
    estimate = estimate_auc(np.arange(4) >= 2, np.arange(4.0), make_patients(4))
    assert estimate.value == 1
    assert estimate.low < 0.5


def test_single_dice_has_wide_interval():
    estimate = estimate_bounded_metric(partial(compute_mean, np.array([0.6])), ["a"])
    assert estimate.low < 0.1
    assert estimate.high > 0.9
