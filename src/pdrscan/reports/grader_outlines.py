"""The outlines that stand for an image once graders have read it."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from pdrscan.core.annotations import Shape, get_authoritative_masks
from pdrscan.core.arrays import MaskImage
from pdrscan.core.labels import Category, Lesion
from pdrscan.core.result import Flag, Result
from pdrscan.datasets.rasterization import rasterize_shapes
from pdrscan.referrals.exams import ExamImage
from pdrscan.reports.overlays import format_svg_path

OUTLINE_SIZE = 768


def render_standing_outlines(image: ExamImage) -> dict[str, str] | None:
    """Combine the graders' masks with those outlines of the model that no decision contradicts.

    Returns:
        SVG path data by lesion, on a thumbnail of `OUTLINE_SIZE` pixels; None if the model's
        outlines stand unchanged.
    """
    result = image.result
    readings_by_lesion = get_authoritative_masks(image.readings)
    upheld_lesions = [lesion for lesion in result.outlines if _is_upheld(image, lesion)]
    if not readings_by_lesion and len(upheld_lesions) == len(result.outlines):
        return None
    drawings_by_lesion = {
        lesion: [[Shape(tool="model", rings=result.outlines[lesion])]]
        for lesion in upheld_lesions
        if result.outlines[lesion]
    }
    for lesion, readings in readings_by_lesion.items():
        drawings_by_lesion[lesion] = [reading.masks[lesion] for reading in readings]
    return {
        lesion: format_svg_path(
            reduce(np.maximum, (_rasterize_on_thumbnail(shapes, result) for shapes in drawings))
        )
        for lesion, drawings in drawings_by_lesion.items()
        if any(drawings)
    }


def _is_upheld(image: ExamImage, lesion: str) -> bool:
    if image.decision is None:
        return True
    if lesion == Lesion.NV and image.decision.category == Category.PAST_NV:
        return False
    return image.flag in (Flag.URGENT, Flag.REVIEW)


def _rasterize_on_thumbnail(shapes: Sequence[Shape], result: Result) -> MaskImage:
    if not (result.field_box and result.width and result.height):
        return np.zeros((OUTLINE_SIZE, OUTLINE_SIZE), np.uint8)
    left, top, right, bottom = result.field_box
    side = max(right - left, bottom - top)
    x_origin = _find_crop_origin(left, right, side, result.width)
    y_origin = _find_crop_origin(top, bottom, side, result.height)
    shifted_shapes = [
        shape.model_copy(
            update={
                "rings": [[(x - x_origin, y - y_origin) for x, y in ring] for ring in shape.rings]
            }
        )
        for shape in shapes
    ]
    return rasterize_shapes(shifted_shapes, side, side, OUTLINE_SIZE / side)


def _find_crop_origin(start: int, end: int, side: int, image_length: int) -> float:
    """Return where the square crop starts on one axis, given its part inside the image."""
    if start > 0:
        return start
    return end - side if end < image_length else (image_length - side) / 2
