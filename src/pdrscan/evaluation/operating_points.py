"""Sensitivity, specificity and predictive values of `p_pdr` at candidate thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context

import numpy as np

from pdrscan.core.arrays import BoolArray, FloatArray, StringArray
from pdrscan.evaluation.bootstrap import Estimate
from pdrscan.evaluation.intervals import estimate_auc, estimate_proportion
from pdrscan.evaluation.metrics import safe_divide

TARGET_SENSITIVITIES = (1.0, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7)
THRESHOLD_ROUNDING = Context(prec=2, rounding=ROUND_FLOOR)  # short enough to type


@dataclass(frozen=True, kw_only=True)
class BinaryScores:
    """Labels, scores and patients of n images, each of shape (n,)."""

    is_positive: BoolArray
    scores: FloatArray
    patients: StringArray

    @classmethod
    def from_rows(cls, rows: Sequence[tuple[bool, float, str]]) -> BinaryScores:
        """Build the arrays from (is_positive, score, patient) tuples."""
        return cls(
            is_positive=np.array([row[0] for row in rows], bool),
            scores=np.array([row[1] for row in rows], float),
            patients=np.array([row[2] for row in rows], str),
        )

    @property
    def has_both_labels(self) -> bool:
        return bool(self.is_positive.any() and not self.is_positive.all())

    def estimate_auc(self) -> Estimate | None:
        return estimate_auc(self.is_positive, self.scores, self.patients)

    def estimate_sensitivity(self, threshold: float) -> Estimate | None:
        rows = self.is_positive
        return estimate_proportion(self.scores[rows] >= threshold, self.patients[rows])

    def estimate_specificity(self, threshold: float) -> Estimate | None:
        rows = ~self.is_positive
        return estimate_proportion(self.scores[rows] < threshold, self.patients[rows])


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """One row of the threshold table. The fields are keys of `evaluation.json`.

    Attributes:
        threshold: An image is positive from this `p_pdr`.
        sensitivity: Measured on the images with PDR.
        specificity: Measured on the images without PDR.
        ppv: Positive predictive value at the prevalence. None if no image is positive.
        npv: Negative predictive value at the prevalence. None if no image is negative.
        workload: The fraction of all images that are positive, at the prevalence.
        missed: The fraction of all images that are false negatives, at the prevalence.
    """

    threshold: float
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate | None
    npv: Estimate | None
    workload: Estimate | None
    missed: Estimate | None


def compute_operating_points(
    pdr_scores: BinaryScores, model_threshold: float, prevalence: float
) -> list[OperatingPoint]:
    """Return the points at `model_threshold` and at each of `TARGET_SENSITIVITIES`, ascending.

    Args:
        pdr_scores: The labelled images. The result is empty unless both labels occur.
        model_threshold: The model's `pdr` threshold.
        prevalence: The fraction of images with PDR in the target population.
    """
    if not pdr_scores.has_both_labels:
        return []
    descending_scores = np.sort(pdr_scores.scores[pdr_scores.is_positive])[::-1]
    ranks = np.ceil(np.round(np.multiply(TARGET_SENSITIVITIES, len(descending_scores)), 6))
    thresholds = {
        float(THRESHOLD_ROUNDING.create_decimal_from_float(float(score)))
        for score in descending_scores[ranks.astype(int) - 1]
    }
    return [
        _compute_operating_point(pdr_scores, threshold, prevalence)
        for threshold in sorted(thresholds | {model_threshold})
    ]


def _compute_operating_point(
    pdr_scores: BinaryScores, threshold: float, prevalence: float
) -> OperatingPoint:
    sensitivity = pdr_scores.estimate_sensitivity(threshold)
    specificity = pdr_scores.estimate_specificity(threshold)
    assert sensitivity and specificity
    # Element 0 is the point estimate; the others are the corners of the two intervals.
    sensitivities = np.array([sensitivity.value, *[sensitivity.low, sensitivity.high] * 2])
    specificities = np.array([specificity.value, *[specificity.low] * 2, *[specificity.high] * 2])
    true_positives = prevalence * sensitivities
    false_negatives = prevalence * (1 - sensitivities)
    true_negatives = (1 - prevalence) * specificities
    false_positives = (1 - prevalence) * (1 - specificities)

    def build_estimate(values: FloatArray) -> Estimate | None:
        if np.isnan(values[0]):
            return None
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        return Estimate(float(values[0]), low, high, len(pdr_scores.scores))

    return OperatingPoint(
        threshold=threshold,
        sensitivity=sensitivity,
        specificity=specificity,
        ppv=build_estimate(safe_divide(true_positives, true_positives + false_positives)),
        npv=build_estimate(safe_divide(true_negatives, true_negatives + false_negatives)),
        workload=build_estimate(true_positives + false_positives),
        missed=build_estimate(false_negatives),
    )
