"""Synthetic new vessels, for training and the demo. They never count in a reported score."""

from itertools import pairwise
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage

SUPERSAMPLING = 3
BLOOD_ABSORPTION = np.array([0.35, 1.0, 0.75], np.float32)  # red, green, blue


def add_new_vessels(
    image: RgbImage, location: tuple[int, int], radius: float, rng: np.random.Generator
) -> tuple[RgbImage, MaskImage]:
    """Draw a frond of new vessels that starts on a vein.

    Args:
        image: Is not modified.
        location: (x, y). The frond starts on the darkest_point vessel within 25 px of it.
        radius: The approximate extent of the frond, in px.
        rng: Determines its shape and contrast.

    Returns:
        The new image, and a 0/255 mask of the frond's region.
    """
    height, width = image.shape[:2]
    canvas = np.zeros((height * SUPERSAMPLING, width * SUPERSAMPLING), np.uint8)
    for polyline in _generate_frond(_find_nearest_vein(image, location), radius, rng):
        points = (polyline * SUPERSAMPLING).round().astype(np.int32)
        thickness = int(rng.choice([1, 2, 3, 5], p=[0.35, 0.4, 0.2, 0.05]))
        cv2.polylines(canvas, [points], False, (int(rng.integers(130, 256)),), thickness)
    vessels = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)
    mask = _compute_enclosing_mask(cast(MaskImage, vessels))

    vessel_opacity = cv2.GaussianBlur(
        vessels.astype(np.float32) / 255, (0, 0), rng.uniform(0.5, 1.2)
    )
    membrane_opacity = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), 5)[..., None]
    # Fronds often lie on a pale fibrous membrane, which obscures the retina.
    membrane = cv2.blur(image, (13, 13)) + rng.uniform(0, 25)
    background = image + (membrane - image) * membrane_opacity * max(0.0, rng.uniform(-0.6, 0.7))
    shaded = background * (
        1 - rng.uniform(0.14, 0.42) * vessel_opacity[..., None] * BLOOD_ABSORPTION
    )
    return shaded.clip(0, 255).round().astype(np.uint8), mask


def _find_nearest_vein(image: RgbImage, location: tuple[int, int]) -> FloatArray:
    left, top = max(location[0] - 25, 0), max(location[1] - 25, 0)
    green = image[top : top + 50, left : left + 50, 1].astype(np.float32)
    darkest_point = cv2.minMaxLoc(cv2.blur(green, (3, 3)) - cv2.blur(green, (15, 15)))[2]
    return np.add(darkest_point, (left, top)).astype(np.float64)


def _generate_frond(root: FloatArray, radius: float, rng: np.random.Generator) -> list[FloatArray]:
    """Return polylines: radial vessels, their branches, and loops that join their tips."""
    heading, half_angle = rng.uniform(0, 2 * np.pi), rng.uniform(0.4, np.pi)
    curvature = rng.uniform(0.12, 0.5)
    radial_count = int(3 + half_angle * rng.uniform(1, 3))
    radial_vessels = [
        _generate_random_walk(
            root, heading + angle, radius * rng.uniform(0.6, 1.1), curvature * 0.6, rng
        )
        for angle in np.sort(rng.uniform(-half_angle, half_angle, radial_count))
    ]
    polylines = list(radial_vessels)
    for _ in range(int(radius**2 * half_angle * rng.uniform(0.003, 0.011)) + 4):
        parent = polylines[rng.integers(min(len(polylines), 2 * radial_count))]
        start = parent[int(len(parent) * rng.uniform(0.3, 1))]
        outward_heading = np.arctan2(*(start - root)[::-1]) + rng.normal(0, 0.9)
        polylines.append(
            _generate_random_walk(
                start, outward_heading, rng.uniform(6, 10 + radius / 2.5), curvature, rng
            )
        )
    if rng.random() < 0.6:
        for first, second in pairwise(radial_vessels):
            if (gap := float(np.linalg.norm(second[-1] - first[-1]))) < radius:
                loop = _generate_random_walk(first[-1], rng.uniform(0, 7), 1.3 * gap, 0.5, rng)
                polylines.append(
                    loop + np.linspace(0, 1, len(loop))[:, None] * (second[-1] - loop[-1])
                )
    return polylines


def _generate_random_walk(
    start: FloatArray, heading: float, length: float, curvature: float, rng: np.random.Generator
) -> FloatArray:
    heading_changes = np.convolve(
        rng.normal(0, curvature, int(length / 1.5) + 4), np.ones(3) / 2, "valid"
    )
    angles = heading + np.cumsum(heading_changes)
    return np.asarray(start + 1.5 * np.cumsum(np.stack([np.cos(angles), np.sin(angles)], 1), 0))


def _compute_enclosing_mask(vessels: MaskImage) -> MaskImage:
    """Return the region that a grader would outline around all of `vessels`."""
    dilated = cv2.dilate((vessels > 20).astype(np.uint8) * 255, np.ones((5, 5), np.uint8))
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (19, 19))
    return cast(MaskImage, cv2.morphologyEx(dilated, cv2.MORPH_CLOSE, kernel))
