"""Grid search for the settings that convert a lesion's probability map to a mask."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, ProbabilityMap
from pdrscan.datasets.masks import BACKGROUND_VALUE, LESION_VALUE
from pdrscan.evaluation.overlap import OverlapCounts
from pdrscan.model.spec import PostprocessingSettings
from pdrscan.screening.postprocessing import find_regions

PIXEL_THRESHOLDS = (0.2, 0.35, 0.5)
MIN_PEAKS = (0.5, 0.7, 0.8, 0.9, 0.95)
MIN_AREAS = (0.0003, 0.001, 0.002, 0.003)
CANDIDATES = [
    PostprocessingSettings(pixel_threshold=pixel_threshold, min_peak=min_peak, min_area=min_area)
    for pixel_threshold, min_peak, min_area in product(PIXEL_THRESHOLDS, MIN_PEAKS, MIN_AREAS)
]
MIN_IMAGE_COUNT = 5  # with the lesion, and without it
MAX_FALSE_POSITIVE_RATE = 0.05  # per lesion-free image, which a false detection may flag


def score_postprocessing_grid(
    probability_map: ProbabilityMap | None, fov_mask: MaskImage, target_mask: MaskImage
) -> FloatArray:
    """Score every element of `CANDIDATES` on one image.

    Args:
        probability_map: One lesion's map. None is equivalent to a map of zeros.
        fov_mask: The field of view, at the crop's size.
        target_mask: The labelled mask, at the crop's size.

    Returns:
        Shape (candidates, 2). Column 0 is Dice, NaN unless the image has the lesion. Column 1 is
        1 if any region is detected and otherwise 0, NaN unless the image is lesion-free.
    """
    is_lesion = target_mask == LESION_VALUE
    target_area = is_lesion.sum()
    scores = np.zeros((len(CANDIDATES), 2))
    if probability_map is not None and probability_map.max() >= min(MIN_PEAKS):
        for pixel_threshold in PIXEL_THRESHOLDS:
            regions = find_regions(probability_map, fov_mask, pixel_threshold)
            true_positives, false_positives = (
                np.bincount(regions.labels[pixels], minlength=len(regions.areas))
                for pixels in (is_lesion, target_mask == BACKGROUND_VALUE)
            )
            for index, candidate in enumerate(CANDIDATES):
                if candidate.pixel_threshold != pixel_threshold:
                    continue
                is_selected = regions.select_regions(candidate)
                if is_selected.any():
                    counts = OverlapCounts(
                        intersection=true_positives @ is_selected,
                        predicted_area=(true_positives + false_positives) @ is_selected,
                        target_area=target_area,
                    )
                    scores[index] = counts.dice, 1
    is_column_defined = [bool(target_area), not target_mask.any()]
    return np.where(is_column_defined, scores, np.nan)


def select_postprocessing(
    image_scores: Sequence[FloatArray], fallback: PostprocessingSettings
) -> PostprocessingSettings:
    """Return the candidate that maximizes mean Dice minus the false-positive rate.

    Candidates within `MAX_FALSE_POSITIVE_RATE` take precedence.

    Args:
        image_scores: The result of `score_postprocessing_grid` for each image.
        fallback: Returned if fewer than `MIN_IMAGE_COUNT` images have, or lack, the lesion.
    """
    scores = np.reshape(image_scores, (-1, len(CANDIDATES), 2))
    image_counts = np.isfinite(scores[:, 0]).sum(axis=0)
    if image_counts.min() < MIN_IMAGE_COUNT:
        return fallback
    dice, false_positive_rate = (np.nansum(scores, axis=0) / image_counts).T
    penalty = false_positive_rate > MAX_FALSE_POSITIVE_RATE
    return CANDIDATES[int(np.argmax(dice - false_positive_rate - penalty))]
