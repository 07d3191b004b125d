"""Conversion from an embedded ICC profile to sRGB, the colour space of the model's input."""

import io
import itertools
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from pdrscan.imaging.io.decoded_image import DecodedImage

MAX_IDENTITY_ERROR = 2  # 8-bit levels by which variants of the sRGB profile differ
PROBE_COLORS = np.array([list(itertools.product((0, 51, 128, 255), repeat=3))], np.uint8)


def convert_to_srgb(image: DecodedImage, icc_profile: bytes | None) -> DecodedImage:
    """Return `image` in sRGB. A missing, damaged or non-RGB `icc_profile` leaves it unchanged."""
    if not icc_profile or (transform := _build_transform(icc_profile)) is None:
        return image
    return replace(image, pixels=np.asarray(transform.apply(Image.fromarray(image.pixels))))


@lru_cache(8)
def _build_transform(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return None also for a profile equivalent to sRGB, which saves a pass over the pixels."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), "RGB", "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    converted = np.asarray(transform.apply(Image.fromarray(PROBE_COLORS)), np.int16)
    return transform if np.abs(converted - PROBE_COLORS).max() > MAX_IDENTITY_ERROR else None
