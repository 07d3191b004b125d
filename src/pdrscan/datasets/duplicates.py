"""Near-duplicate detection: copies of one photograph, also resized or recompressed."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.imaging.geometry import crop_fundus, resize_square
from pdrscan.imaging.io.decoded_image import DecodedImage
from pdrscan.imaging.io.reader import ImageSource, read_image

type Signature = NDArray[np.float16]  # a unit vector, or all zero

SIGNATURE_CROP_SIZE = 192
GRID_SIZE = 64
MIN_CORRELATION = 0.75  # different eyes reach 0.66 among 3,497 real photographs
MIN_CLIP_LEVEL = 0.02  # grey levels
BLOCK_SIZE = 1024
# Excludes the edge of the field of view, which all photographs share.
_CENTER_DISTANCES = np.hypot(*(np.indices((GRID_SIZE, GRID_SIZE)) - (GRID_SIZE - 1) / 2))
_IS_CENTRAL = np.less(_CENTER_DISTANCES, 0.36 * GRID_SIZE)


def read_signature_image(source: ImageSource) -> DecodedImage:
    """Decode `source` at the smallest scale that `compute_vessel_signature` needs."""
    return read_image(source, SIGNATURE_CROP_SIZE)


def compute_vessel_signature(image: DecodedImage) -> Signature:
    """Return the fundus's band-pass detail as a unit vector, or zeros if it has too little."""
    crop = crop_fundus(image, SIGNATURE_CROP_SIZE)
    # JPEG preserves luminance far better than any one colour channel.
    luminance = cv2.cvtColor(crop.image.astype(np.float32), cv2.COLOR_RGB2GRAY)
    grid = resize_square(luminance, GRID_SIZE)
    band_pass = cv2.GaussianBlur(grid, (0, 0), 0.6) - cv2.GaussianBlur(grid, (0, 0), 1.3)
    detail = band_pass[_IS_CENTRAL]
    # Without clipping, a bright optic disc in the usual position would correlate two eyes.
    clip_level = 1.5 * np.abs(detail).mean()
    if clip_level <= MIN_CLIP_LEVEL:
        return np.zeros(len(detail), np.float16)
    detail = (detail - detail.mean()).clip(-clip_level, clip_level)
    return np.asarray(detail / np.linalg.norm(detail), np.float16)


def find_duplicates(
    signatures: Sequence[Signature], other_signatures: Sequence[Signature] | None = None
) -> Iterator[tuple[int, int]]:
    """Compare signatures exhaustively, in blocks of constant memory.

    Args:
        signatures: One per image.
        other_signatures: The images to compare with. None compares `signatures` with each other.

    Yields:
        For each duplicate pair, an index into each sequence. Within one sequence, the lower first.
    """
    is_self_comparison = other_signatures is None
    others = signatures if other_signatures is None else other_signatures
    for start in range(0, len(signatures), BLOCK_SIZE):
        block = np.array(signatures[start : start + BLOCK_SIZE], np.float32)
        for other_start in range(start if is_self_comparison else 0, len(others), BLOCK_SIZE):
            other_block = np.array(others[other_start : other_start + BLOCK_SIZE], np.float32)
            matches = np.argwhere(block @ other_block.T > MIN_CORRELATION)
            for index, other_index in (matches + (start, other_start)).tolist():
                if index < other_index or not is_self_comparison:
                    yield index, other_index
