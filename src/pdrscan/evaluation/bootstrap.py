"""Cluster bootstrap over patients, since the images of one patient are not independent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pdrscan.core.arrays import FloatArray, StringArray

RESAMPLE_COUNT = 2000
RESAMPLE_BATCH_SIZE = 100  # bounds memory on a large data set
TAIL_PROBABILITY = 0.025

type Metric = Callable[[FloatArray], FloatArray]  # weights (resamples, n) -> values (resamples,)
type PatientIds = Sequence[str] | StringArray  # one per image


@dataclass(frozen=True)
class Estimate:
    """A point estimate, its 95% confidence interval and its sample size."""

    value: float
    low: float
    high: float
    n: int  # images, or eyes or patients for a metric of those

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% interval {self.low:.3f} to {self.high:.3f}, n={self.n})"

    def widen_to(self, low: float, high: float) -> Estimate:
        """Return the estimate with an interval that also covers `low` to `high`."""
        return replace(self, low=min(self.low, low), high=max(self.high, high))


def bootstrap_metric(metric: Metric, patients: PatientIds) -> Estimate | None:
    """Estimate `metric` with an expanded percentile interval (Hesterberg 2015).

    A bootstrap interval collapses where a small sample does not vary. The functions of
    `pdrscan.evaluation.intervals` stay valid there.

    Returns:
        None if the images do not define the metric, such as an AUC with no positive.
    """
    image_count = len(patients)
    if not image_count:
        return None
    value = metric(np.ones((1, image_count)))[0]
    if not np.isfinite(value):
        return None
    patient_ids, patient_indices = np.unique(patients, return_inverse=True)
    replicates = np.concatenate(
        [
            metric(counts[:, patient_indices].astype(float))
            for counts in _draw_resampling_counts(len(patient_ids))
        ]
    )
    tail = _compute_expanded_tail(len(patient_ids))
    low, high = np.quantile(replicates[np.isfinite(replicates)], [tail, 1 - tail])
    return Estimate(float(value), float(low), float(high), image_count)


@lru_cache(4)
def _draw_resampling_counts(patient_count: int) -> NDArray[np.uint8]:
    """Return how often each patient is drawn, with shape (batches, batch size, patients)."""
    rng = np.random.default_rng(0)
    counts = np.empty((RESAMPLE_COUNT, patient_count), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(patient_count, size=patient_count), minlength=len(row))
    return counts.reshape(-1, RESAMPLE_BATCH_SIZE, patient_count)


def _compute_expanded_tail(patient_count: int) -> float:
    """Return the tail probability that corrects a percentile interval for a small sample."""
    if patient_count < 2:
        return 0.0
    t_quantile = special.stdtrit(patient_count - 1, TAIL_PROBABILITY)
    return float(special.ndtr(np.sqrt(patient_count / (patient_count - 1)) * t_quantile))
