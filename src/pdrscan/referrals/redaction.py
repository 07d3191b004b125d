"""Removing everything outside an image's field of view, where cameras burn in names."""

from pathlib import Path
from typing import cast

import cv2
import numpy as np
from cv2.typing import RotatedRect

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage
from pdrscan.imaging.field_of_view import detect_field_of_view
from pdrscan.imaging.io.encoding import encode_png
from pdrscan.imaging.io.reader import read_image

MIN_EDGE_POINT_COUNT = 12
EDGE_TOLERANCE = 0.015  # of the radius
MIN_ASPECT_RATIO = 0.6
FIT_ITERATION_COUNT = 8
FIELD_SCALE = 0.99  # leaves out the rim, where compression spreads adjacent text
MAX_STROKE_WIDTH = 0.012  # of the image's shorter side
TEXT_BAND_HEIGHT = 0.15  # of the field's height
MIN_TEXT_ROW_FRACTION = 0.15  # of a row's pixels, in the margin's colour
MAX_MARGIN_CONTRAST, MIN_TEXT_CONTRAST = 12, 128  # grey levels


def redact_image(path: Path) -> bytes | None:
    """Return the image as a PNG file with no metadata, and black outside the field of view.

    The image is upright and keeps its size, so outlines and masks still fit it.

    Returns:
        The file's content, or None if the image has no round, reddish field of view with a
        margin. Such an image may be a document, or have text on the retina.

    Raises:
        ImageReadError: The file cannot be decoded.
    """
    redacted_pixels = redact_pixels(read_image(path).pixels)
    return None if redacted_pixels is None else encode_png(redacted_pixels)


def redact_pixels(pixels: RgbImage) -> RgbImage | None:
    """Return `pixels` with black outside the field of view, or None as `redact_image` does."""
    # Opening erases thin bright text, which in the corners would hide the margin's colour.
    kernel_side = 2 * round(MAX_STROKE_WIDTH * min(pixels.shape[:2]) / 2) + 1
    kernel = np.ones((kernel_side, kernel_side), np.uint8)
    opened = cast(RgbImage, cv2.morphologyEx(pixels, cv2.MORPH_OPEN, kernel))
    outline = detect_field_of_view(opened).outline
    if (ellipse := _fit_ellipse(outline)) is None:
        return None
    # The convex outline includes any text that touches the field; the ellipse does not.
    center, (width, height), angle = ellipse
    ellipse_mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.ellipse(
        ellipse_mask, (center, (width * FIELD_SCALE, height * FIELD_SCALE), angle), (1,), -1
    )
    outline_mask = np.zeros_like(ellipse_mask)
    cv2.fillConvexPoly(outline_mask, np.rint(outline).astype(np.int32), (1,))
    field_mask = ellipse_mask & outline_mask
    _trim_text_rows(pixels, field_mask)
    red, _, blue, _ = cv2.mean(pixels, field_mask)
    return pixels * field_mask[..., None] if red > blue else None


def _trim_text_rows(pixels: RgbImage, field_mask: MaskImage) -> None:
    """Clear rows of `field_mask` where text touches the flat top or bottom of a truncated field.

    Such a row lies within the ellipse, and has both margin and high-contrast pixels.
    """
    outside_pixels = pixels[::8, ::8][field_mask[::8, ::8] == 0]
    rows = np.flatnonzero(field_mask.any(axis=1))
    if not outside_pixels.size:
        return
    margin_color = np.median(outside_pixels, axis=0).astype(np.int16)
    band_height = round(TEXT_BAND_HEIGHT * len(rows))
    for band_rows in (rows[:band_height], rows[::-1][:band_height]):  # from the edge inwards
        is_inside = field_mask[band_rows] > 0
        contrast = np.abs(pixels[band_rows] - margin_color).max(axis=2)
        min_counts = MIN_TEXT_ROW_FRACTION * is_inside.sum(axis=1)
        has_margin = (is_inside & (contrast <= MAX_MARGIN_CONTRAST)).sum(axis=1) > min_counts
        has_text = (is_inside & (contrast >= MIN_TEXT_CONTRAST)).any(axis=1)
        last_text_index = np.flatnonzero(has_margin & has_text).max(initial=-1)
        field_mask[band_rows[: last_text_index + 1]] = 0


def _fit_ellipse(outline: FloatArray) -> RotatedRect | None:
    """Return the ellipse on which most points of `outline` lie, or None if there is none."""
    points = outline.astype(np.float32)
    is_inlier = np.ones(len(points), bool)
    for _ in range(FIT_ITERATION_COUNT):
        if is_inlier.sum() < MIN_EDGE_POINT_COUNT:
            return None
        ellipse = cv2.fitEllipse(points[is_inlier])
        errors = _measure_radial_errors(outline, ellipse)
        is_inlier = errors <= max(EDGE_TOLERANCE, float(np.quantile(errors, 0.6)))
    axes = ellipse[1]
    is_round = np.median(errors) <= EDGE_TOLERANCE and min(axes) >= MIN_ASPECT_RATIO * max(axes)
    return ellipse if is_round else None


def _measure_radial_errors(points: FloatArray, ellipse: RotatedRect) -> FloatArray:
    """Return each point's distance from `ellipse`, as a fraction of the radius."""
    center, axes, angle = ellipse
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    aligned_points = (points - center) @ np.array([[cosine, -sine], [sine, cosine]])
    radii = np.maximum(np.array(axes) / 2, 1)
    return np.asarray(np.abs(np.linalg.norm(aligned_points / radii, axis=1) - 1))
