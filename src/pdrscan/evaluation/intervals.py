"""95% confidence intervals that allow for clustering by patient and are valid for small n."""

from functools import partial

import numpy as np
from scipy import special

from pdrscan.core.arrays import BoolArray, FloatArray
from pdrscan.evaluation import metrics
from pdrscan.evaluation.bootstrap import (
    TAIL_PROBABILITY,
    Estimate,
    Metric,
    PatientIds,
    bootstrap_metric,
)

# With fewer patients, the correlation within a patient cannot be estimated and is taken as 1.
MIN_PATIENTS_FOR_CORRELATION = 30
AUC_GRID_SIZE = 10_001


def estimate_proportion(is_success: BoolArray, patients: PatientIds) -> Estimate | None:
    """Estimate a proportion with the Clopper-Pearson interval at the effective sample size.

    This is the interval of Korn and Graubard (1998), and the exact binomial interval if each
    patient has one image.

    Returns:
        None if there is no image.
    """
    image_count = len(is_success)
    if not image_count:
        return None
    proportion = float(np.mean(is_success))
    patient_indices = np.unique(patients, return_inverse=True)[1]
    patient_residuals = np.bincount(patient_indices, is_success - proportion)
    variance = np.square(patient_residuals).sum() / image_count**2
    if variance > 0 and len(patient_residuals) >= MIN_PATIENTS_FOR_CORRELATION:
        sample_size = min(image_count, proportion * (1 - proportion) / variance)
    else:
        sample_size = _compute_kish_sample_size(patients)
    successes, failures = proportion * sample_size, (1 - proportion) * sample_size
    low = special.betaincinv(successes, failures + 1, TAIL_PROBABILITY) if successes else 0
    high = special.betaincinv(successes + 1, failures, 1 - TAIL_PROBABILITY) if failures else 1
    return Estimate(proportion, float(low), float(high), image_count)


def estimate_auc(
    is_positive: BoolArray, scores: FloatArray, patients: PatientIds
) -> Estimate | None:
    """Estimate an AUC with the union of the bootstrap interval and a score interval.

    The score interval (Newcombe 2006, method 5) keeps its width at an AUC of 1.

    Returns:
        None unless there are positives and negatives.
    """
    estimate = bootstrap_metric(partial(metrics.compute_auc, is_positive, scores), patients)
    if estimate is None:
        return None
    positive_count, negative_count = (
        _count_independent_images(np.asarray(patients)[is_member])
        for is_member in (is_positive, ~is_positive)
    )
    candidates = np.append(np.linspace(0, 1, AUC_GRID_SIZE), estimate.value)
    mean_count = (positive_count + negative_count) / 2
    pair_correlation = (1 - candidates) / (2 - candidates) + candidates / (1 + candidates)
    variances = (
        candidates
        * (1 - candidates)
        * (1 + (mean_count - 1) * pair_correlation)
        / (positive_count * negative_count)
    )
    margins = special.ndtri(1 - TAIL_PROBABILITY) * np.sqrt(variances)
    accepted = candidates[np.abs(candidates - estimate.value) <= margins]
    return estimate.widen_to(float(accepted.min()), float(accepted.max()))


def estimate_bounded_metric(
    metric: Metric, patients: PatientIds, *, minimum: float = 0, patient_count: int | None = None
) -> Estimate | None:
    """Estimate a metric that ranges from `minimum` to 1, such as Dice or kappa.

    A sample of m patients can entirely miss a fraction 1 - 0.025 ** (1 / m) of the population.
    The bootstrap interval is widened to cover that fraction scoring at either end of the range.

    Args:
        metric: A function of `pdrscan.evaluation.metrics`, with all but `weights` bound.
        patients: The patient of each image.
        minimum: The metric's lowest possible value.
        patient_count: m, if only some patients inform the metric. Default: all of `patients`.
    """
    estimate = bootstrap_metric(metric, patients)
    if estimate is None:
        return None
    unobserved_fraction = 1 - TAIL_PROBABILITY ** (1 / (patient_count or len(set(patients))))
    return estimate.widen_to(
        estimate.value - unobserved_fraction * (estimate.value - minimum),
        estimate.value + unobserved_fraction * (1 - estimate.value),
    )


def _compute_kish_sample_size(patients: PatientIds) -> float:
    """Return the effective sample size if each patient's images are perfectly correlated."""
    image_counts = np.unique(patients, return_counts=True)[1]
    return float(image_counts.sum() ** 2 / np.square(image_counts).sum())


def _count_independent_images(patients: PatientIds) -> float:
    """With enough patients the bootstrap accounts for clustering, so every image counts."""
    if len(set(patients)) >= MIN_PATIENTS_FOR_CORRELATION:
        return len(patients)
    return _compute_kish_sample_size(patients)
