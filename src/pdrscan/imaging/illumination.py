"""Illumination normalization, so that thin vessels look alike on every camera."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage

GRID_SIZE = 48  # the local mean is smooth, so it is kept at this resolution
BLUR_SIGMA = 1.5  # grid cells
TARGET_CONTRAST = 0.5
NOISE_FLOOR = 1.5  # grey levels: bounds the gain of a featureless image
LOCAL_MEAN_WEIGHT = 1 / 128  # a trace of the mean is kept, as large haemorrhages show in it
MID_GREY = 100


@dataclass(frozen=True)
class Illumination:
    local_mean: FloatArray  # (GRID_SIZE, GRID_SIZE, 3)
    gain: float


def estimate_illumination(image: RgbImage, fov_mask: MaskImage) -> Illumination:
    """Return the local mean of `image` inside `fov_mask`, and the gain for TARGET_CONTRAST."""
    # Dividing by the blurred mask keeps the black margin out of the mean.
    coverage = np.maximum(_blur_to_grid(fov_mask) / 255, 1e-3)
    local_mean = _blur_to_grid(image) / coverage[..., None]
    green, subsampled_mask = image[2::4, 2::4, 1].astype(np.float32), fov_mask[2::4, 2::4]
    detail = cv2.absdiff(green, cv2.resize(local_mean[..., 1], green.shape[::-1]))
    contrast = cv2.mean(detail, np.ascontiguousarray(subsampled_mask))[0]
    return Illumination(local_mean, TARGET_CONTRAST / (contrast + NOISE_FLOOR))


def normalize_illumination(
    image: RgbImage, fov_mask: MaskImage, illumination: Illumination
) -> FloatArray:
    """Subtract the local mean and scale the contrast. The result is zero outside `fov_mask`."""
    local_mean, gain = illumination.local_mean, illumination.gain
    coarse_offset = (local_mean - MID_GREY) * LOCAL_MEAN_WEIGHT - local_mean * gain
    offset = cv2.resize(coarse_offset, fov_mask.shape[::-1])
    normalized = cast(FloatArray, cv2.addWeighted(image, gain, offset, 1, 0, offset, cv2.CV_32F))
    normalized *= cv2.cvtColor(fov_mask, cv2.COLOR_GRAY2RGB) > 0
    return normalized


def _blur_to_grid(image: RgbImage | MaskImage) -> FloatArray:
    grid = cv2.resize(image, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    return cast(FloatArray, cv2.GaussianBlur(grid.astype(np.float32), (0, 0), BLUR_SIGMA))
