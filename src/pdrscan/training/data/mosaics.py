"""Weak supervision of the segmenter's evidence maps by the grade of the whole image.

A mosaic joins tiles from an image's most suspicious locations. It is a multiple-instance bag:
it very likely shows why the image has its grade, at a twelfth of the image's cost.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, ProbabilityMap
from pdrscan.core.labels import EVIDENCE_MAPS, GRADES
from pdrscan.datasets.labels import Sample
from pdrscan.training.data.cache import CachedCrop
from pdrscan.training.data.sampling import GroupBalancedSampler
from pdrscan.training.hard_negatives import find_peaks

TILE_COUNT = 4
PEAK_PROBABILITIES = (0.42, 0.24, 0.14, 0.09, 0.06, 0.05)  # from the highest peak down
PEAK_SPACING = 1 / 12  # of the crop
RIM_WEIGHT = 0.25  # the edge of the field of view has many false peaks
BALANCE = 0.5


class MosaicSampler:
    """Samples an image and the centers of its tiles, given the result of `find_suspect_points`."""

    def __init__(self, suspect_points: Mapping[CachedCrop, FloatArray]):
        self.suspect_points = suspect_points
        self.crops = [crop for crop in suspect_points if crop.sample.has_pdr is not None]
        samples = (crop.sample for crop in self.crops)
        groups = [(sample.source, sample.grade, sample.has_pdr) for sample in samples]
        self._sampler = GroupBalancedSampler(groups, BALANCE)

    def sample_points(self, rng: np.random.Generator) -> tuple[CachedCrop, FloatArray]:
        crop = self.crops[self._sampler.sample_index(rng)]
        points = self.suspect_points[crop]
        return crop, rng.choice(points, TILE_COUNT, replace=False, p=PEAK_PROBABILITIES)


def find_suspect_points(maps: ProbabilityMap, fov_mask: MaskImage) -> FloatArray:
    """Return (x, y) on the crop of the highest peaks of lesion `maps`, (maps, size, size)."""
    coarse_mask = cv2.resize(fov_mask, maps.shape[1:], interpolation=cv2.INTER_AREA)
    is_interior = cv2.erode(coarse_mask, np.ones((7, 7), np.uint8), borderValue=(0,)) == 255
    weighted = maps.sum(axis=0) * np.where(is_interior, 1, RIM_WEIGHT)
    scores = np.asarray(cv2.GaussianBlur(weighted, (0, 0), 0.8), np.float32)
    peaks = find_peaks(scores, len(PEAK_PROBABILITIES), round(len(scores) * PEAK_SPACING))
    return np.array([point * len(fov_mask) for point, _ in peaks])


def build_evidence_targets(sample: Sample, *, is_representative: bool) -> FloatArray:
    """Return, per evidence map, whether a patch of `sample` shows that grade; NaN if unknown.

    Args:
        sample: The labels of the whole image.
        is_representative: Whether the patch shows the image's worst lesions. If not, only the
            absence of a grade carries over to it.
    """
    targets = np.full(len(EVIDENCE_MAPS), np.nan, np.float32)
    if sample.grade:
        targets[:] = np.arange(len(targets)) < GRADES.index(sample.grade)
    elif sample.has_pdr:
        targets[:] = 1
    elif sample.has_pdr is False:
        targets[-1] = 0
    if not is_representative:
        targets[targets == 1] = np.nan
    return targets


def join_tiles(tiles: Sequence[FloatArray], row_axis: int) -> FloatArray:
    """Return `TILE_COUNT` tiles as a square, or a single tile unchanged."""
    rows = [np.concatenate(tiles[i : i + 2], row_axis + 1) for i in range(0, len(tiles), 2)]
    return np.concatenate(rows, row_axis)
