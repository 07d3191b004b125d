"""Overlap between predicted and labelled masks. Pixels labelled `IGNORE_VALUE` are excluded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pdrscan.core.arrays import BoolArray, FloatArray, MaskImage
from pdrscan.datasets.masks import IGNORE_VALUE, LESION_VALUE
from pdrscan.evaluation import metrics
from pdrscan.evaluation.bootstrap import Estimate, Metric
from pdrscan.evaluation.intervals import estimate_auc, estimate_bounded_metric, estimate_proportion
from pdrscan.evaluation.overlap import OverlapCounts


@dataclass(frozen=True, kw_only=True)
class SegmentationResult:
    """The overlap of one lesion in one image."""

    patient: str
    counts: OverlapCounts
    is_lesion_free: bool  # no lesion pixel and no ignored pixel
    peak_probability: float  # maximum of the probability map


def evaluate_segmentation(
    patient: str, predicted_mask: BoolArray, target_mask: MaskImage, peak_probability: float
) -> SegmentationResult:
    """Compare two masks of equal shape."""
    counts = OverlapCounts.from_masks(
        predicted_mask & (target_mask != IGNORE_VALUE), target_mask == LESION_VALUE
    )
    return SegmentationResult(
        patient=patient,
        counts=counts,
        is_lesion_free=not target_mask.any(),
        peak_probability=peak_probability,
    )


def compute_segmentation_metrics(
    results: Sequence[SegmentationResult],
) -> dict[str, Estimate | None]:
    """Return the overlap and detection metrics of one lesion, by their `evaluation.json` keys.

    Two empty masks are not a match, so lesion-free images can only lower Dice and IoU.
    """
    patients = np.array([result.patient for result in results])
    peaks = np.array([result.peak_probability for result in results])
    predicted_areas = np.array([result.counts.predicted_area for result in results])
    target_areas = np.array([result.counts.target_area for result in results])
    counts = OverlapCounts(
        intersection=np.array([result.counts.intersection for result in results]),
        predicted_area=predicted_areas,
        target_area=target_areas,
    )
    has_lesion = target_areas > 0
    is_lesion_free = np.array([result.is_lesion_free for result in results], bool)
    is_known = has_lesion | is_lesion_free
    is_detected = predicted_areas > 0

    def estimate_mean(scores: FloatArray) -> Estimate | None:
        mean = partial(metrics.compute_mean, scores[has_lesion])
        return estimate_bounded_metric(mean, patients[has_lesion])

    def estimate_pooled(metric: Metric) -> Estimate | None:
        patient_count = len(set(patients[has_lesion]))
        if not patient_count:
            return None
        return estimate_bounded_metric(metric, patients, patient_count=patient_count)

    return {
        "dice": estimate_mean(counts.dice),
        "iou": estimate_mean(counts.iou),
        "pooled_dice": estimate_pooled(lambda weights: counts.sum_weighted(weights).dice),
        "pooled_iou": estimate_pooled(lambda weights: counts.sum_weighted(weights).iou),
        "presence_auc": estimate_auc(has_lesion[is_known], peaks[is_known], patients[is_known]),
        "presence_accuracy": estimate_proportion(
            (is_detected == has_lesion)[is_known], patients[is_known]
        ),
        "free_but_marked": estimate_proportion(
            is_detected[is_lesion_free], patients[is_lesion_free]
        ),
    }
