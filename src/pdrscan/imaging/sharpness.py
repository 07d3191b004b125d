"""A measure of fine detail that does not depend on an image's contrast."""

import cv2
import numpy as np

from pdrscan.imaging.geometry import FundusCrop

MAX_ANALYSIS_SIZE = 384  # pixels
FINE_SIGMA, COARSE_SIGMAS = 0.7, (1.6, 3.2)  # pixels of the reduced image
EDGE_MARGIN = 14  # those pixels that the edge of the field of view affects
MIN_DETAIL_RATIO = 0.38  # 1 of 1,148 gradable validation images is below it


def has_fine_detail(crop: FundusCrop) -> bool:
    """Return whether thin vessels have at least `MIN_DETAIL_RATIO` of the contrast of wide ones."""
    # At most half of the crop's size, so that a small crop's own resampling is not taken for blur.
    size = (min(MAX_ANALYSIS_SIZE, len(crop.image) // 2),) * 2
    green = cv2.extractChannel(crop.image, 1).astype(np.float32)
    original = cv2.resize(green, size, interpolation=cv2.INTER_AREA)
    fine, medium, coarse = (
        cv2.GaussianBlur(original, (2 * round(2.5 * sigma) + 1,) * 2, sigma)
        for sigma in (FINE_SIGMA, *COARSE_SIGMAS)
    )
    kernel = np.ones((2 * EDGE_MARGIN + 1,) * 2, np.uint8)
    coarse_mask = cv2.resize(crop.fov_mask, size, interpolation=cv2.INTER_NEAREST)
    interior = cv2.erode(coarse_mask, kernel, borderValue=(0,))
    fine_contrast = cv2.norm(original, fine, cv2.NORM_L1, interior)
    return fine_contrast >= MIN_DETAIL_RATIO * (cv2.norm(medium, coarse, cv2.NORM_L1, interior) + 1)
