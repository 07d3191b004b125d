"""Reading mask files of any pixel format as background, ignored and lesion pixels."""

from functools import reduce
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pdrscan.core.arrays import MaskImage
from pdrscan.core.errors import DatasetError
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.imaging.geometry import FundusCrop
from pdrscan.imaging.io.raster import RASTER_FORMATS

BACKGROUND_VALUE, IGNORE_VALUE, LESION_VALUE = 0, 127, 255
MIN_BRIGHT_COLOR = 100  # grey levels


def read_mask_intensities(path: Path) -> MaskImage:
    """Return the foreground intensity of each pixel, from 0 to 255.

    Raises:
        DatasetError: The file is not a readable image.
    """
    try:
        with Image.open(path, formats=RASTER_FORMATS) as image:
            return _convert_to_intensities(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DatasetError(f"{path}: cannot be read as a mask ({error})") from error


def read_mask(path: Path) -> MaskImage:
    """Return a mask of only `BACKGROUND_VALUE`, `IGNORE_VALUE` and `LESION_VALUE`.

    A file with other values (0/1, a dark colour, soft edges) is thresholded at half its maximum.

    Raises:
        DatasetError: The file is not a readable image.
    """
    intensities = read_mask_intensities(path)
    values = np.flatnonzero(cv2.calcHist([intensities], [0], None, [256], [0, 256]))
    if set(values) <= {BACKGROUND_VALUE, IGNORE_VALUE, LESION_VALUE}:
        return intensities
    return (intensities > values.max() // 2) * np.uint8(LESION_VALUE)


def load_target_mask(dataset: Dataset, sample: Sample, lesion: str, crop: FundusCrop) -> MaskImage:
    """Load a sample's mask of one lesion, warped to its crop.

    Args:
        dataset: The data set of `sample`.
        sample: The image's row.
        lesion: A normalized lesion name.
        crop: The image's crop.

    Returns:
        The mask at the crop's size; all background if the image has no mask file.

    Raises:
        DatasetError: A mask file is unreadable, or its size is not the image's.
    """
    mask = load_sample_mask(dataset, sample, lesion, crop.geometry.width, crop.geometry.height)
    if mask is None:
        return np.zeros_like(crop.fov_mask)
    return crop.geometry.warp_mask_to_crop(mask, len(crop.fov_mask))


def load_sample_mask(
    dataset: Dataset, sample: Sample, lesion: str, width: int, height: int
) -> MaskImage | None:
    """Return the union of a sample's mask files of `lesion`, or None if it has none.

    Raises:
        DatasetError: A mask file is unreadable, or its size is not `width` x `height`.
    """
    masks = []
    for path in dataset.find_mask_paths(sample, lesion):
        masks.append(read_mask(path))
        check_mask_size(path, masks[-1], width, height)
    return reduce(np.maximum, masks) if masks else None


def check_mask_size(mask_name: object, mask: MaskImage, width: int, height: int) -> None:
    """Raise `DatasetError`, naming `mask_name`, unless `mask` has the image's size."""
    if mask.shape != (height, width):
        raise DatasetError(
            f"{mask_name}: a mask must have its image's size, {width}x{height}, "
            f"not {mask.shape[1]}x{mask.shape[0]}"
        )


def _convert_to_intensities(image: Image.Image) -> MaskImage:
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return np.asarray(image if image.mode == "L" else image.convert("L"))
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float64).clip(0)
        return (values * LESION_VALUE / (values.max() or 1)).astype(np.uint8)
    if image.mode == "P" and np.asarray(image).max() <= 1 and not image.has_transparency_data:
        colors = np.array([*(image.getpalette() or []), *[0] * 6][:6]).reshape(2, 3)
        # Index 1 is the lesion, unless the palette makes it the black background.
        if colors[1].any() or not colors[0].any():
            return np.asarray(image)
    red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
    brightness = np.maximum(np.maximum(red, green), blue)
    if alpha.min() == 255:
        return np.asarray(brightness)
    # On a transparent layer the opaque pixels are the lesion, even if they are black.
    if brightness[alpha > 0].max(initial=0) < MIN_BRIGHT_COLOR:
        return np.asarray(alpha)
    return np.asarray(cv2.multiply(brightness, alpha, scale=1 / 255))
