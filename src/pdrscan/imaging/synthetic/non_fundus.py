"""Synthetic non-fundus images, as out-of-distribution training samples."""

from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage
from pdrscan.imaging.synthetic.degradations import blur_image


def generate_non_fundus_image(
    image: RgbImage, fov_mask: MaskImage, rng: np.random.Generator
) -> tuple[RgbImage, MaskImage]:
    """Generate overlapping shapes, strokes and noise, with the statistics of natural scenes.

    Args:
        image: A square fundus crop, which gives the size and sometimes the mean color.
        fov_mask: Its field of view, which is sometimes replaced by a letterbox.
        rng: Determines the content.

    Returns:
        The new image and its mask.
    """
    size = len(image)
    mean_color = (
        np.array(cv2.mean(image, fov_mask)[:3]) if rng.random() < 0.5 else rng.uniform(0, 255, 3)
    )
    color_std = rng.uniform(15, 90)
    canvas = np.full_like(image, mean_color)
    for _ in range(int(rng.choice([4, 15, 60, 250]))):
        color = np.clip(
            mean_color + rng.normal(0, color_std) + rng.normal(0, color_std / 3, 3), 0, 255
        )
        radius = size * min(0.5, 0.015 / rng.uniform(0.02, 1))
        center = rng.uniform(0, size, 2)
        points: FloatArray = (center + rng.normal(0, radius, (4, 2))).astype(np.int32)
        first, second = points[:2].tolist()
        shape_index = rng.integers(4)
        if shape_index == 0:
            axes = (rng.uniform(0.5, 1.5, 2) * radius).astype(int).tolist()
            cv2.ellipse(canvas, first, axes, rng.uniform(0, 180), 0, 360, color.tolist(), -1)
        elif shape_index == 1:
            cv2.fillPoly(canvas, [points], color.tolist(), cv2.LINE_AA)
        elif shape_index == 2:
            cv2.rectangle(canvas, first, second, color.tolist(), -1)
        else:
            cv2.polylines(
                canvas, [points], False, color.tolist(), int(rng.integers(1, 4)), cv2.LINE_AA
            )
    canvas = blur_image(canvas, rng.uniform(0.3, 2.5))
    for grid_size in (4, 12, 40, 130):
        noise: FloatArray = rng.normal(
            0, color_std * rng.uniform(0, 0.35), (grid_size, grid_size, 1)
        )
        noise = (noise + rng.normal(0, 2, (grid_size, grid_size, 3))).astype(np.float32)
        noise = cast(FloatArray, cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC))
        canvas = cast(RgbImage, cv2.add(canvas, noise, dtype=cv2.CV_8U))
    if rng.random() < 0.5:
        fov_mask, margin = np.zeros_like(fov_mask), int(size * rng.uniform(0.01, 0.22))
        fov_mask[margin : -margin or None] = 255
    return cast(RgbImage, cv2.copyTo(canvas, fov_mask)), fov_mask
