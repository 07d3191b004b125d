"""Upright 8-bit RGB images, their size limits, and conversion from arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.core.arrays import NumericArray, RgbImage
from pdrscan.core.errors import ImageReadError
from pdrscan.core.result import ImageMetadata

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_MEGAPIXELS = 150
MAX_SIDE = 16_384  # bounds the square that a long strip is padded to
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)


@dataclass(frozen=True)
class DecodedImage:
    """`pixels` is downscaled by `reduction`; `width` and `height` are the upright original's."""

    pixels: RgbImage
    width: int
    height: int
    reduction: int = 1


@dataclass(frozen=True, kw_only=True)
class OpenedImage:
    """An input whose metadata is parsed and whose pixels are decoded on demand.

    Attributes:
        decode: Takes `min_side` and returns the image, which may be downscaled as long as both
            sides stay at least that long (None: full size). Raises `ImageReadError`.
        metadata: From the DICOM tags; blank for other formats.
        dicom_dataset: The parsed DICOM object; None for other formats.
    """

    decode: Callable[[int | None], DecodedImage]
    metadata: ImageMetadata = ImageMetadata()
    dicom_dataset: Dataset | None = None


def check_image_size(width: int, height: int) -> None:
    """Raise `ImageReadError` if the size exceeds `MAX_MEGAPIXELS` or `MAX_SIDE`."""
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise ImageReadError(
            f"{width}x{height} pixels is over the limit of {MAX_MEGAPIXELS} megapixels"
        )
    if max(width, height) > MAX_SIDE:
        raise ImageReadError(f"{width}x{height} pixels is over the limit of {MAX_SIDE} per side")


def check_frame_count(frame_count: int) -> None:
    """Raise `ImageReadError` for several frames: one result would clear the others unscreened."""
    if frame_count > 1:
        raise ImageReadError(f"the file holds {frame_count} images; save each as its own file")


def decode_array(array: NumericArray, bit_depth: int | None = None) -> DecodedImage:
    """Convert an array to 8-bit RGB.

    Args:
        array: Grey, RGB or RGBA; integers of 8 to 16 bits, or floats in [0, 1] or [0, 255].
        bit_depth: Significant bits per sample. None infers it from the maximum value.

    Raises:
        ImageReadError: The shape, size or value range is not that of an image.
    """
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise ImageReadError(f"an array must be rows x columns x RGB, not {array.shape}")
    height, width, channel_count = array.shape
    check_image_size(width, height)
    pixels = np.ascontiguousarray(_convert_to_8_bits(array, bit_depth))
    if channel_count == 1:
        pixels = cast(RgbImage, cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))
    elif channel_count == 4:
        # Transparent pixels become black, like the margin around the field of view.
        premultiplied = cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)
        pixels = cast(RgbImage, cv2.cvtColor(premultiplied, cv2.COLOR_RGBA2RGB))
    return DecodedImage(pixels, width, height)


def _convert_to_8_bits(array: NumericArray, bit_depth: int | None) -> NDArray[np.uint8]:
    if array.dtype == np.uint8 and bit_depth in (None, 8):
        return cast(NDArray[np.uint8], array)
    if array.dtype.kind not in "buif" or not 0 <= array.min() <= array.max() < 2**16:
        raise ImageReadError("pixel values must be numbers from 0 to 65535")
    if bit_depth is None:
        # Most files do not declare that their 16-bit samples hold 10, 12 or 14 significant bits.
        depths = (1, *SENSOR_BIT_DEPTHS) if array.dtype.kind in "bf" else SENSOR_BIT_DEPTHS
        max_value = float(array.max())
        bit_depth = next(depth for depth in depths if max_value < 2**depth)
    samples: NDArray[Any] = array if array.dtype == np.uint16 else array.astype(np.float32)
    scaled = cv2.convertScaleAbs(samples, alpha=255 / (2**bit_depth - 1))
    return cast(NDArray[np.uint8], scaled.reshape(array.shape))
