"""Rendering of an image for the workbench: colour, red-free or contrast-enhanced."""

from enum import StrEnum
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import MaskImage, RgbImage
from pdrscan.imaging.field_of_view import detect_field_of_view
from pdrscan.imaging.illumination import estimate_illumination
from pdrscan.imaging.io.encoding import encode_jpeg
from pdrscan.imaging.io.reader import read_image

PREVIEW_SIZE = 700  # pixels, of the shorter side
MAX_PREVIEW_SCALE = 0.6  # A smaller reduction does not repay the cost of resizing.
JPEG_QUALITY = 95
RED_FREE_MEAN = 120  # grey level, within the field of view
MIN_GREEN_MEAN = 30  # limits the gain on a dark image
ENHANCED_CONTRAST = 40  # grey levels per unit of normalized contrast
MID_GREY = 128


class ViewMode(StrEnum):
    COLOUR = "colour"
    RED_FREE = "red_free"
    ENHANCED = "enhanced"


def render_view(content: bytes, view: ViewMode, full_size: bool) -> bytes:
    """Render the upright image as JPEG.

    Args:
        content: The image file's bytes.
        view: The rendering.
        full_size: Whether to keep the original resolution instead of making a preview.

    Raises:
        ImageReadError: If `content` cannot be decoded.
    """
    image = read_image(content, None if full_size else PREVIEW_SIZE).pixels
    scale = PREVIEW_SIZE / min(image.shape[:2])
    if not full_size and scale < MAX_PREVIEW_SCALE:
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        image = cast(RgbImage, resized)
    if view != ViewMode.COLOUR:
        image = _render_green_channel(image, is_enhanced=view == ViewMode.ENHANCED)
    return encode_jpeg(image, quality=JPEG_QUALITY)


def _render_green_channel(image: RgbImage, is_enhanced: bool) -> RgbImage:
    green = np.ascontiguousarray(image[..., 1])
    fov_mask: MaskImage = np.zeros_like(green)
    cv2.fillConvexPoly(fov_mask, detect_field_of_view(image).outline.astype(np.int32), (255,))
    if is_enhanced:
        illumination = estimate_illumination(cast(RgbImage, cv2.copyTo(image, fov_mask)), fov_mask)
        local_mean = cv2.resize(illumination.local_mean[..., 1], green.shape[::-1])
        gain = ENHANCED_CONTRAST * illumination.gain
        contrast = cv2.addWeighted(green, gain, local_mean, -gain, MID_GREY, dtype=cv2.CV_8U)
        grey = cv2.copyTo(contrast, fov_mask)
    else:
        green_mean = max(cv2.mean(green, fov_mask)[0], MIN_GREEN_MEAN)
        grey = cv2.convertScaleAbs(green, alpha=RED_FREE_MEAN / green_mean)
    return cast(RgbImage, cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))
