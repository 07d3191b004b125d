"""JPEG and PNG encoding."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.core.arrays import RgbImage

BGRA_CHANNEL_ORDER = [2, 1, 0, 3]


def encode_jpeg(pixels: RgbImage, quality: int = 88) -> bytes:
    """Return `pixels` as a JPEG file of the given `quality` (0 to 100)."""
    bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr_pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Return grey, RGB or RGBA `pixels` as a PNG file."""
    if pixels.ndim == 3:
        pixels = pixels[..., BGRA_CHANNEL_ORDER[: pixels.shape[2]]]
    return cv2.imencode(".png", pixels)[1].tobytes()
