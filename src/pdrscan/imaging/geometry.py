"""The square crop that the networks read, and its mapping to the original image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage
from pdrscan.imaging.field_of_view import FieldOfView, detect_field_of_view
from pdrscan.imaging.io.decoded_image import DecodedImage, OpenedImage
from pdrscan.imaging.io.reader import open_image

MAX_BILINEAR_SCALE = 1.2  # a smaller reduction needs no antialiasing, which is slower
RIM_FRACTION = 0.012  # of the radius: the blend into the margin, which resembles a lesion
MIN_FIELD_ASPECT_RATIO = 0.85  # most cameras cut off no more of the field's top and bottom


@dataclass(frozen=True)
class CropGeometry:
    """The position of a crop in an upright image of `width` x `height`, in that image's pixels."""

    left: float
    top: float
    side: float
    width: int
    height: int

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of the part of the crop that lies on the image."""
        left, top, side = round(self.left), round(self.top), round(self.side)
        return max(left, 0), max(top, 0), min(left + side, self.width), min(top + side, self.height)

    def to_image_coordinates(self, points: FloatArray, size: int) -> FloatArray:
        """Map pixel centres (x, y) from a crop of `size` pixels to the image."""
        return np.asarray((points + 0.5) * self.side / size + (self.left, self.top) - 0.5)

    def to_crop_coordinates(self, points: FloatArray, size: int) -> FloatArray:
        """Map pixel centres (x, y) from the image to a crop of `size` pixels."""
        return np.asarray((points + 0.5 - (self.left, self.top)) * size / self.side - 0.5)

    def warp_mask_to_crop(self, mask: MaskImage, size: int) -> MaskImage:
        """Resample the image's `mask` to a crop of `size` pixels, keeping its values."""
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(mask, self.get_affine_matrix(size), (size, size), flags=flags)
        return cast(MaskImage, warped)

    def warp_mask_to_image(self, mask: MaskImage) -> MaskImage:
        """Resample the crop's 0/255 `mask` to the image, with smooth edges."""
        warped = cv2.warpAffine(mask, self.get_affine_matrix(len(mask)), (self.width, self.height))
        return cast(MaskImage, cv2.threshold(warped, 127, 255, cv2.THRESH_BINARY)[1])

    def get_affine_matrix(self, size: int) -> FloatArray:
        """Return `to_image_coordinates` as a 2 x 3 matrix."""
        x, y = self.to_image_coordinates(np.zeros(2), size)
        return np.array([[self.side / size, 0, x], [0, self.side / size, y]])


@dataclass(frozen=True)
class FundusCrop:
    image: RgbImage  # black outside the field of view
    fov_mask: MaskImage  # 255 inside it
    geometry: CropGeometry
    field_count: int = 1  # above 1, the image has other fields of view outside this crop


def load_fundus_crop(path: Path, size: int) -> FundusCrop:
    """Read the file at `path` and crop it to `size` pixels.

    Raises:
        ImageReadError: The file cannot be decoded.
    """
    return decode_fundus_crop(open_image(path), size)


def decode_fundus_crop(opened: OpenedImage, size: int) -> FundusCrop:
    """Decode `opened` at the smallest scale that gives a crop of `size` pixels, and crop it.

    Raises:
        ImageReadError: The pixels cannot be decoded.
    """
    decoded = opened.decode(round(size * MIN_FIELD_ASPECT_RATIO))
    field_of_view = detect_field_of_view(decoded.pixels)
    if decoded.reduction > 1 and field_of_view.side < size:
        short_side = min(decoded.width, decoded.height)
        min_side = int(np.ceil(size * short_side / (field_of_view.side * decoded.reduction)))
        return crop_fundus(opened.decode(min_side), size)
    return crop_fundus(decoded, size, field_of_view)


def crop_fundus(
    decoded: DecodedImage, size: int, field_of_view: FieldOfView | None = None
) -> FundusCrop:
    """Return the square around `field_of_view`, by default detected, resampled to `size` pixels."""
    field_of_view = field_of_view or detect_field_of_view(decoded.pixels)
    outline, side = field_of_view.outline, field_of_view.side
    center = (outline.min(axis=0) + outline.max(axis=0)) / 2
    left, top = (center - side / 2).tolist()

    inner_outline = center + (outline - center) * (1 - RIM_FRACTION)
    crop_outline = (inner_outline - (left, top)) * size / side - 0.5
    fov_mask = np.zeros((size, size), np.uint8)
    cv2.fillConvexPoly(fov_mask, crop_outline.round().astype(np.int32), (255,))
    square = _resample_square(decoded.pixels, left, top, side, size)
    image = cast(RgbImage, cv2.bitwise_and(square, square, mask=fov_mask))

    scale = decoded.reduction
    geometry = CropGeometry(left * scale, top * scale, side * scale, decoded.width, decoded.height)
    return FundusCrop(image, fov_mask, geometry, field_of_view.field_count)


def resize_square[Array: NDArray[Any]](square: Array, size: int) -> Array:
    """Resize `square` to `size` x `size`, with the interpolation that suits the scale."""
    if len(square) == size:
        return square
    interpolation = cv2.INTER_AREA if len(square) > size else cv2.INTER_CUBIC
    if 1 < len(square) / size < MAX_BILINEAR_SCALE:
        interpolation = cv2.INTER_LINEAR
    return cast(Array, cv2.resize(square, (size, size), interpolation=interpolation))


def _resample_square(image: MatLike, left: float, top: float, side: float, size: int) -> MatLike:
    """Resample with sub-pixel accuracy, and with the antialiasing of an area average."""
    if (factor := min(int(side / size), *image.shape[:2])) > 1:
        image = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
        left, top, side = left / factor, top / factor, side / factor
    if (scale := side / size) > MAX_BILINEAR_SCALE:
        # Three taps whose variance is that of an area average, less that of the interpolation.
        outer_tap = min(scale**2 - 1, 8) / 24
        kernel = np.array([outer_tap, 1 - 2 * outer_tap, outer_tap])
        image = cv2.sepFilter2D(image, -1, kernel, kernel)
    matrix = CropGeometry(left, top, side, image.shape[1], image.shape[0]).get_affine_matrix(size)
    interpolation = cv2.INTER_LINEAR if scale > 1 else cv2.INTER_CUBIC
    return cv2.warpAffine(image, matrix, (size, size), flags=interpolation | cv2.WARP_INVERSE_MAP)
