"""Pixel counts of a predicted and a target mask, and the metrics that derive from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pdrscan.core.arrays import BoolArray, FloatArray
from pdrscan.evaluation.metrics import safe_divide


@dataclass(frozen=True, kw_only=True)
class OverlapCounts:
    """Pixel counts: scalars for one pair of masks, or arrays of shape (n,) for n pairs.

    Metrics have the shape of the counts, and are NaN where both masks are empty.
    """

    intersection: ArrayLike
    predicted_area: ArrayLike
    target_area: ArrayLike

    @classmethod
    def from_masks(cls, predicted: BoolArray, target: BoolArray) -> OverlapCounts:
        return cls(
            intersection=np.count_nonzero(predicted & target),
            predicted_area=np.count_nonzero(predicted),
            target_area=np.count_nonzero(target),
        )

    @property
    def dice(self) -> FloatArray:
        return safe_divide(2 * np.asarray(self.intersection), self._total_area)

    @property
    def iou(self) -> FloatArray:
        intersection = np.asarray(self.intersection)
        return safe_divide(intersection, self._total_area - intersection)

    @property
    def _total_area(self) -> FloatArray:
        return np.asarray(np.add(self.predicted_area, self.target_area))

    def sum_weighted(self, weights: FloatArray) -> OverlapCounts:
        """Pool the n pairs, once per row of `weights`, which has shape (..., n)."""
        return OverlapCounts(
            intersection=weights @ np.asarray(self.intersection, float),
            predicted_area=weights @ np.asarray(self.predicted_area, float),
            target_area=weights @ np.asarray(self.target_area, float),
        )
