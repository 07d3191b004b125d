"""Rasterization of polygons and brush strokes."""

from collections.abc import Sequence

import cv2
import numpy as np

from pdrscan.core.annotations import Shape
from pdrscan.core.arrays import MaskImage
from pdrscan.datasets.masks import BACKGROUND_VALUE, LESION_VALUE

FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates


def rasterize_shapes(
    shapes: Sequence[Shape], width: int, height: int, scale: float = 1
) -> MaskImage:
    """Draw shapes in their order; an eraser stroke clears what was drawn before it.

    Args:
        shapes: In pixels of the image.
        width: The image's width.
        height: The image's height.
        scale: The mask's size relative to the image.

    Returns:
        A mask of 0 and 255.
    """
    mask = np.zeros((round(height * scale), round(width * scale)), np.uint8)
    for shape in shapes:
        rings = [
            (np.array(ring) * scale * 2**FRACTION_BITS).round().astype(np.int32)
            for ring in shape.rings
        ]
        if shape.tool in ("model", "polygon"):
            cv2.fillPoly(mask, rings, (LESION_VALUE,), shift=FRACTION_BITS)
            continue
        value = LESION_VALUE if shape.tool == "brush" else BACKGROUND_VALUE
        # Repeating the first point draws a stroke of one point as a disc.
        strokes = [np.concatenate([ring[:1], ring]) for ring in rings]
        thickness = max(1, round(2 * shape.radius * scale))
        cv2.polylines(mask, strokes, False, (value,), thickness, shift=FRACTION_BITS)
    return mask
