"""The training crops, real and synthetic: their labels, and how each is rendered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pdrscan.core.arrays import MaskImage, RgbImage
from pdrscan.core.labels import (
    GRADES,
    REFERABLE_GRADES,
    Category,
    ImageType,
    Lesion,
    Split,
)
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.masks import LESION_VALUE, load_target_mask
from pdrscan.imaging.geometry import FundusCrop, load_fundus_crop
from pdrscan.imaging.synthetic.image_types import render_image_type
from pdrscan.imaging.synthetic.new_vessels import add_new_vessels
from pdrscan.training.data.cache import draw_disc_mask
from pdrscan.training.data.class_targets import is_invisible_pdr

# Synthetic crops of each kind, per training image.
SYNTHETIC_RATIOS = {
    ImageType.STANDARD: 0.06,  # with synthetic new vessels
    ImageType.OTHER: 0.035,
    ImageType.MONOCHROME: 0.02,
    ImageType.FALSE_COLOR: 0.06,
    ImageType.FILTERED: 0.015,
    ImageType.COMPOSITE: 0.025,
    ImageType.EXTERNAL_EYE: 0.025,
}
MASK_STRIDE = 4


@dataclass(frozen=True, kw_only=True)
class CropRecord:
    sample: Sample
    image_type: ImageType
    is_synthetic: bool = False
    annotated_lesions: frozenset[str] = frozenset()
    present_lesions: frozenset[str] = frozenset()

    @property
    def is_training(self) -> bool:
        return self.sample.split == Split.TRAIN

    @property
    def is_invisible_pdr(self) -> bool:
        return is_invisible_pdr(self.sample, self.annotated_lesions, self.present_lesions)

    @property
    def is_quiet_eye(self) -> bool:
        """Gradable and without PDR, so that new vessels can be added to it."""
        sample = self.sample
        return sample.has_pdr is False and sample.is_gradable is not False

    @property
    def is_minable_negative(self) -> bool:
        """Without PDR or referable retinopathy, so that a high score is no label error."""
        return self.is_quiet_eye and self.sample.grade not in REFERABLE_GRADES


def plan_crops(samples: Sequence[Sample], seed: int) -> list[CropRecord]:
    """Return a record per sample, followed by synthetic records derived from training samples."""
    records = [
        CropRecord(
            sample=s, image_type=ImageType.WIDE_FIELD if s.is_wide_field else ImageType.STANDARD
        )
        for s in samples
    ]
    sources = [r for r in records if r.is_training and r.sample.is_gradable is not False]
    sources = [r for r in sources if r.image_type == ImageType.STANDARD]
    hosts = [record for record in sources if record.is_quiet_eye]
    rng = np.random.default_rng(seed)
    for image_type, ratio in SYNTHETIC_RATIOS.items():
        pool = hosts if image_type == ImageType.STANDARD else sources
        for index in rng.integers(len(pool), size=round(ratio * len(sources))) if pool else ():
            records.append(replace(pool[index], image_type=image_type, is_synthetic=True))
    return records


def render_crop(
    record: CropRecord, dataset: Dataset, lesions: Sequence[str], size: int, seed: Sequence[int]
) -> tuple[CropRecord, RgbImage, MaskImage]:
    """Decode or synthesize one crop.

    Returns:
        The record with its final labels, the RGB and field-of-view planes of shape
        (4, size, size), and the masks of `lesions` at a quarter of that resolution.
    """
    sample, rng = record.sample, np.random.default_rng(seed)
    crop, masks = load_fundus_crop(sample.path, size), {}
    if record.image_type in (ImageType.STANDARD, ImageType.WIDE_FIELD):
        annotated = (lesion for lesion in lesions if dataset.is_annotated(sample, lesion))
        masks = {lesion: load_target_mask(dataset, sample, lesion, crop) for lesion in annotated}
        if sample.disc_center and Lesion.DISC in lesions and Lesion.DISC not in masks:
            masks[Lesion.DISC] = draw_disc_mask(sample.disc_center, crop)
    else:
        image, fov_mask, image_type = render_image_type(
            crop.image, crop.fov_mask, record.image_type, rng
        )
        crop = replace(crop, image=image, fov_mask=fov_mask)
        record = replace(record, image_type=image_type)
    if record.is_synthetic and record.image_type == ImageType.STANDARD:
        crop, masks[Lesion.NV] = _add_synthetic_nv(crop, rng)
        sample = replace(sample, has_pdr=True, category=Category.ACTIVE_NV, grade=GRADES[-1])

    planes = np.zeros((len(lesions), size // MASK_STRIDE, size // MASK_STRIDE), np.uint8)
    centres = slice(MASK_STRIDE // 2, None, MASK_STRIDE)
    for lesion, mask in masks.items():
        planes[lesions.index(lesion)] = mask[centres, centres]
    present = frozenset(n for n, p in zip(lesions, planes, strict=True) if p.max() == LESION_VALUE)
    record = replace(
        record, sample=sample, annotated_lesions=frozenset(masks), present_lesions=present
    )
    return record, np.stack([*cv2.split(crop.image), crop.fov_mask]), planes


def _add_synthetic_nv(crop: FundusCrop, rng: np.random.Generator) -> tuple[FundusCrop, MaskImage]:
    size = len(crop.image)
    x, y = (size * rng.uniform([0.15, 0.2], [0.85, 0.8])).astype(int).tolist()
    image, mask = add_new_vessels(crop.image, (x, y), size * rng.uniform(0.025, 0.09), rng)
    return replace(crop, image=image), mask & crop.fov_mask
