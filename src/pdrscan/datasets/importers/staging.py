"""Decoding an item, and staging its files in a transaction."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import cv2
import numpy as np

from pdrscan.core.arrays import MaskImage
from pdrscan.core.errors import DatasetError, ImageReadError
from pdrscan.datasets.duplicates import SIGNATURE_CROP_SIZE, Signature, compute_vessel_signature
from pdrscan.datasets.importers.item import ImportItem, LesionMasks
from pdrscan.datasets.masks import check_mask_size
from pdrscan.datasets.transaction import Transaction
from pdrscan.imaging.io.encoding import encode_png
from pdrscan.imaging.io.reader import open_image
from pdrscan.screening.filenames import merge_metadata, parse_filename

ABSENT_DIGEST = ""


@dataclass(frozen=True)
class StagedMask:
    """A known lesion: the `compute_mask_digest` of its mask, and its file unless it is absent."""

    digest: str = ABSENT_DIGEST
    path: Path | None = None


@dataclass(frozen=True, kw_only=True)
class StagedItem:
    """An item whose files are staged.

    Attributes:
        identity_cells: The `patient` and `eye` that the DICOM tags or the file name give.
    """

    item: ImportItem
    path: Path
    sha256: str
    size: int
    signature: Signature
    masks: Mapping[str, StagedMask]
    identity_cells: dict[str, str]


def stage_item(transaction: Transaction, item: ImportItem) -> StagedItem | str:
    """Stage the image and masks of `item`. This is thread-safe.

    Returns:
        The staged item, or an error message if its image or one of its masks is unusable.
    """
    try:
        content = item.load_content() if item.load_content else None
        opened = open_image(item.path if content is None else content)
        image = opened.decode(SIGNATURE_CROP_SIZE)
        masks = stage_masks(transaction, item.masks, item.path, (image.width, image.height))
    except ImageReadError as error:
        return f"{item.path}: {error.cause}"
    except DatasetError as error:
        return str(error)
    content = item.path.read_bytes() if content is None else content
    metadata = merge_metadata(opened.metadata, parse_filename(item.path))
    return StagedItem(
        item=item,
        path=transaction.stage(content),
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        signature=compute_vessel_signature(image),
        masks=masks,
        identity_cells={"patient": metadata.patient, "eye": metadata.eye or ""},
    )


def stage_masks(
    transaction: Transaction, masks: LesionMasks, image_path: Path, size: tuple[int, int] | None
) -> dict[str, StagedMask]:
    """Stage the union of each lesion's masks as a PNG file. This is thread-safe.

    Args:
        transaction: The transaction.
        masks: The masks.
        image_path: The image, for messages.
        size: The image's width and height, or None to skip the check.

    Raises:
        DatasetError: A mask is unreadable or has another size.
    """
    staged_masks = {}
    for lesion, loaders in masks.items():
        union = None
        for load_mask in loaders:
            mask = load_mask()
            if size:
                check_mask_size(f"{image_path}, {lesion}", mask, *size)
            union = mask if union is None else np.maximum(union, mask)
        if union is not None and (digest := compute_mask_digest(union)):
            staged_masks[lesion] = StagedMask(digest, transaction.stage(encode_png(union)))
        else:
            staged_masks[lesion] = StagedMask()
    return staged_masks


def compute_mask_digest(*masks: MaskImage) -> str:
    """Return a hash of the pixels of the union of `masks`, or `ABSENT_DIGEST` if it is empty."""
    if not masks:
        return ABSENT_DIGEST
    union = reduce(np.maximum, masks)
    left, top, width, height = cv2.boundingRect(union)  # Most of a mask is background.
    if not width:
        return ABSENT_DIGEST
    header = repr((union.shape, left, top, width)).encode()
    return hashlib.sha256(
        header + union[top : top + height, left : left + width].tobytes()
    ).hexdigest()
