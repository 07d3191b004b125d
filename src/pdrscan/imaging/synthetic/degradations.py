"""Synthetic degradations of real images, for training and the demo."""

from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, RgbImage
from pdrscan.core.labels import QualityDefect

INT8_NOISE_STD = 74  # of a uniform distribution over all int8 values
OPACITY_GRID_SIZE = 96


def blur_image(image: RgbImage, sigma: float) -> RgbImage:
    """Apply a Gaussian blur with a standard deviation of `sigma` px."""
    return cast(RgbImage, cv2.GaussianBlur(image, (0, 0), sigma))


def blend_with_color(image: RgbImage, color: FloatArray, opacity: float | FloatArray) -> RgbImage:
    """Simulate haze, glare or shadow. `opacity` is 0 to 1, as a scalar or per pixel."""
    weight = np.broadcast_to(opacity, image.shape[:2]).astype(np.float32)
    overlay = cv2.add(np.zeros_like(image), np.asarray(color, np.float64))
    return cast(RgbImage, cv2.blendLinear(image, overlay, 1 - weight, weight))


def add_noise(image: RgbImage, sigma: float, rng: np.random.Generator) -> RgbImage:
    """Add uniform noise with a standard deviation of `sigma` levels."""
    noise = rng.integers(-128, 128, image.shape, np.int8)
    return cast(
        RgbImage, cv2.addWeighted(image, 1, noise, sigma / INT8_NOISE_STD, 0, dtype=cv2.CV_8U)
    )


def compress_jpeg(image: RgbImage, quality: int) -> RgbImage:
    """Encode as JPEG with `quality` from 0 to 100, and decode again."""
    _, encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def reduce_resolution(image: RgbImage, scale: float) -> RgbImage:
    """Downsample by the factor `scale`, and upsample to the original size."""
    downsampled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cast(
        RgbImage, cv2.resize(downsampled, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    )


def simulate_quality_defect(
    image: RgbImage, defect: QualityDefect, rng: np.random.Generator
) -> RgbImage:
    """Return `image` with a defect that is strong enough to hide thin vessels.

    Args:
        image: A square fundus crop.
        defect: For `NO_MACULA`, the macula is assumed to be central.
        rng: Determines the strength and shape.
    """
    size = len(image)
    color = np.array(cv2.mean(image)[:3]) * rng.uniform(1, 1.6) + rng.uniform(0, 40)
    if defect == QualityDefect.BLURRED and rng.random() < 0.5:
        image = blur_image(image, size * rng.uniform(0.0045, 0.02))
    elif defect == QualityDefect.BLURRED:
        image = blur_image(image, size * rng.uniform(0.002, 0.008))
        image = blend_with_color(image, color, rng.uniform(0.7, 0.93))
    elif defect == QualityDefect.DARK:
        image = blend_with_color(image, rng.uniform(0, 5, 3), rng.uniform(0.9, 0.97))
    else:
        overlay_color = np.zeros(3) if rng.random() < 0.6 else np.minimum(color + 120, 255)
        generate_opacity = (
            _generate_irregular_opacity
            if defect == QualityDefect.ARTEFACT
            else _generate_central_opacity
        )
        image = blend_with_color(image, overlay_color, generate_opacity(size, rng))
    if rng.random() < 0.5:
        return image
    return add_noise(image, rng.uniform(0.3, 2), rng)


def add_macular_shadow(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Darken the center of a square crop with a Gaussian profile, as a small pupil does."""
    offsets = np.indices(image.shape[:2]) / len(image) - rng.uniform(0.46, 0.54, (2, 1, 1))
    distance = np.hypot(*offsets) / rng.uniform(0.12, 0.2)
    return blend_with_color(
        image, np.zeros(3), rng.uniform(0.75, 0.95) * np.exp(-(distance**2) / 2)
    )


def _generate_central_opacity(size: int, rng: np.random.Generator) -> FloatArray:
    offsets = np.indices(
        (OPACITY_GRID_SIZE, OPACITY_GRID_SIZE)
    ).T / OPACITY_GRID_SIZE - rng.uniform(0.46, 0.54, 2)
    distance = np.linalg.norm(offsets / rng.uniform(0.17, 0.28, 2), axis=-1)
    opacity = np.clip((1 - distance) * rng.uniform(1.5, 6) + 1, 0, 0.98)
    return np.asarray(cv2.resize(opacity, (size, size)))


def _generate_irregular_opacity(size: int, rng: np.random.Generator) -> FloatArray:
    covered_fraction = rng.uniform(0.45, 0.8)
    smooth_noise = cv2.resize(
        rng.normal(size=(3, 3)),
        (OPACITY_GRID_SIZE, OPACITY_GRID_SIZE),
        interpolation=cv2.INTER_CUBIC,
    )
    opacity = np.clip(
        (np.quantile(smooth_noise, covered_fraction) - smooth_noise) * rng.uniform(1.5, 6) + 1,
        0,
        0.98,
    )
    return np.asarray(cv2.resize(opacity, (size, size)))
