"""Hard negative mining: the locations of a segmenter's most confident false positives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, ProbabilityMap
from pdrscan.training.data.cache import CachedCrop

MIN_PROBABILITY = 0.4
MASK_MARGIN = 1 / 24  # of the crop; outlines are approximate, so a detection this near one is true


@dataclass(frozen=True)
class HardNegative:
    crop: CachedCrop
    point: FloatArray  # (x, y) on the crop


def mine_hard_negatives(
    crop: CachedCrop, maps: Mapping[str, ProbabilityMap], frame_size: int
) -> Iterator[HardNegative]:
    """Yield the strongest false positive of each lesion, and two of the main lesion.

    Args:
        crop: A training image.
        maps: By lesion, the main one first.
        frame_size: The side of `crop`, in px.
    """
    for index, (lesion, probabilities) in enumerate(maps.items()):
        if lesion not in crop.annotated_lesions or probabilities.max() < MIN_PROBABILITY:
            continue
        map_size, false_positives = len(probabilities), probabilities.copy()
        margin = max(1, round(map_size * MASK_MARGIN))
        if lesion in crop.masked_lesions:
            mask = cv2.resize(
                crop.load_mask(lesion), (map_size, map_size), interpolation=cv2.INTER_AREA
            )
            kernel = np.ones((2 * margin + 1, 2 * margin + 1), np.uint8)
            false_positives[cv2.dilate(mask, kernel) > 0] = 0
        for point, peak in find_peaks(false_positives, 2 if index == 0 else 1, 2 * margin):
            if peak >= MIN_PROBABILITY:
                yield HardNegative(crop, point * frame_size)


def find_peaks(
    scores: ProbabilityMap, count: int, spacing: int
) -> Iterator[tuple[FloatArray, float]]:
    """Yield the `count` highest peaks that are `spacing` cells apart, by non-maximum suppression.

    Each is its (x, y) as fractions of the map, and its score.
    """
    scores = scores.copy()
    for _ in range(count):
        _, peak, _, location = cv2.minMaxLoc(scores)
        yield (np.array(location) + 0.5) / len(scores), peak
        cv2.circle(scores, location, spacing, (0,), cv2.FILLED)
