"""The segmenter's training samples: patches near lesions, with synthetic and pasted lesions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage
from pdrscan.core.labels import PDR_SIGNS, Lesion
from pdrscan.datasets.masks import IGNORE_VALUE, LESION_VALUE
from pdrscan.imaging.illumination import Illumination
from pdrscan.imaging.synthetic.new_vessels import add_new_vessels
from pdrscan.model.preprocessing import preprocess_image
from pdrscan.training.data.augmentation import (
    AffineCrop,
    augment_color,
    augment_paper_brightness,
    augment_sharpness,
    sample_affine_crop,
    sample_paper_crop,
    sample_right_angle_crop,
)
from pdrscan.training.data.cache import CachedCrop
from pdrscan.training.data.mosaics import MosaicSampler, build_evidence_targets, join_tiles
from pdrscan.training.data.sampling import get_shuffled_index
from pdrscan.training.hard_negatives import HardNegative
from pdrscan.training.recipe import Recipe

HARD_NEGATIVE_PROBABILITY = 0.35
DEFAULT_CENTERING_PROBABILITY = 0.2  # for a lesion that `centred_on` does not name
SHAM_PASTE_PROBABILITY = 0.3
MAX_CENTER_OFFSET = 0.3  # of the patch size, from the point that it is centered on
DETAIL_KERNEL = (21, 21)  # structures finer than this are pasted


@dataclass(kw_only=True)
class Patch:
    image: RgbImage
    fov_mask: MaskImage
    illumination: Illumination
    masks: dict[str, MaskImage]  # a lesion that is not annotated has no entry
    evidence: FloatArray  # per evidence map: 1, 0, or NaN if it is unknown


class PatchSampler:
    """Samples patches, or whole crops if the paper's augmentation has `size` = `frame_size`.

    Args:
        crops: Those with none of `outputs` annotated are left out.
        outputs: The segmenter's mask-supervised channels, the main lesion first.
        recipe: The settings.
    """

    def __init__(self, crops: Sequence[CachedCrop], outputs: Sequence[str], recipe: Recipe):
        self.recipe, self.stage, self.outputs = recipe, recipe.segmenter, outputs
        self.main_lesion = outputs[0]
        self.crops = [crop for crop in crops if crop.annotated_lesions.intersection(outputs)]
        self.hard_negatives: Sequence[HardNegative] = ()
        self.mosaic_sampler = MosaicSampler({})
        self._positive_crops = {
            name: [crop for crop in self.crops if name in crop.present_lesions] for name in outputs
        }
        self._masked_crops = [crop for crop in self.crops if crop.masked_lesions] or self.crops
        self._centering_probabilities = (
            dict.fromkeys(self.stage.lesions, DEFAULT_CENTERING_PROBABILITY) | self.stage.centred_on
        )

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        """Return a network input, the arrays of `build_segmentation_targets`, and the evidence."""
        if self.recipe.augmentation == "paper":
            if self.stage.size < self.recipe.frame_size:
                patch = self._sample_hard_negative(rng)
                patch = patch or self._sample_patch(self._sample_lesion(rng), rng)
            else:
                crop = self.crops[get_shuffled_index(index, len(self.crops), self.recipe.seed)]
                patch = _extract_patch(crop, sample_paper_crop(self.recipe.frame_size, rng))
            inputs, *targets = self._build_arrays(patch)
            return augment_paper_brightness(inputs, rng), *targets, patch.evidence
        if self.mosaic_sampler.crops and rng.random() < self.stage.mosaics:
            crop, points = self.mosaic_sampler.sample_points(rng)
            size = self.stage.size // 2
            patches = [self._sample_patch_near(crop, point, rng, size) for point in points]
            evidence = build_evidence_targets(crop.sample, is_representative=True)
        else:
            patches = [self._sample_augmented_patch(rng)]
            evidence = patches[0].evidence
        # The tiles of a mosaic come from one photograph, so they get the same augmentation.
        seed = rng.integers(2**63)
        tiles = [self._augment_patch(patch, np.random.default_rng(seed)) for patch in patches]
        images, *label_tiles = zip(*tiles, strict=True)
        return join_tiles(images, 0), *(join_tiles(part, 1) for part in label_tiles), evidence

    def _augment_patch(self, patch: Patch, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        patch.image = augment_sharpness(patch.image, rng.spawn(1)[0])
        inputs, *targets = self._build_arrays(patch)
        return cast(FloatArray, cv2.copyTo(augment_color(inputs, rng), patch.fov_mask)), *targets

    def _build_arrays(self, patch: Patch) -> tuple[FloatArray, ...]:
        inputs = preprocess_image(
            patch.image, patch.fov_mask, self.recipe.preprocessing, patch.illumination
        )
        map_size = len(inputs) // self.stage.stride
        return inputs, *build_segmentation_targets(patch.masks, self.outputs, map_size)

    def _sample_hard_negative(self, rng: np.random.Generator) -> Patch | None:
        """Return a patch at a mined false positive with `HARD_NEGATIVE_PROBABILITY`, else None."""
        if not self.hard_negatives or rng.random() >= HARD_NEGATIVE_PROBABILITY:
            return None
        hard_negative = self.hard_negatives[int(rng.integers(len(self.hard_negatives)))]
        crop, point = hard_negative.crop, hard_negative.point
        return self._sample_patch_near(crop, point, rng, self.stage.size)

    def _sample_augmented_patch(self, rng: np.random.Generator) -> Patch:
        if hard_negative := self._sample_hard_negative(rng):
            return hard_negative
        lesion = self._sample_lesion(rng)
        patch = self._sample_patch(lesion, rng)
        if lesion != self.main_lesion and self.main_lesion in patch.masks:
            self._add_main_lesion(patch, rng)
        return patch

    def _sample_lesion(self, rng: np.random.Generator) -> str | None:
        """Return the lesion to center a patch on, or None for a random location."""
        remainder = rng.random()
        for lesion, probability in self._centering_probabilities.items():
            remainder -= probability
            if remainder < 0:
                return lesion if self._positive_crops.get(lesion) else None
        return None

    def _sample_patch(self, lesion: str | None, rng: np.random.Generator) -> Patch:
        # Structures that resemble lesions are commonest in diseased eyes, so half come from those.
        background_crops = self._masked_crops if rng.random() < 0.5 else self.crops
        candidates = self._positive_crops[lesion] if lesion else background_crops
        crop = candidates[rng.integers(len(candidates))]
        if lesion:
            point = rng.choice(crop.load_anchor_points(lesion))
        else:
            radius, angle = 0.42 * np.sqrt(rng.random()), rng.uniform(0, 2 * np.pi)
            direction = np.array([np.cos(angle), np.sin(angle)])
            point = self.recipe.frame_size * (0.5 + radius * direction)
        patch = self._sample_patch_near(crop, point, rng, self.stage.size)
        patch.evidence = build_evidence_targets(crop.sample, is_representative=lesion in PDR_SIGNS)
        return patch

    def _sample_patch_near(
        self, crop: CachedCrop, point: FloatArray, rng: np.random.Generator, size: int
    ) -> Patch:
        center = point + rng.uniform(-MAX_CENTER_OFFSET, MAX_CENTER_OFFSET, 2) * size
        frame_size = self.recipe.frame_size
        if self.recipe.augmentation == "paper":
            # A half-integer center maps pixels to pixels, so nothing is interpolated.
            transform = sample_right_angle_crop(np.floor(center) + 0.5, size, frame_size, rng)
        else:
            transform = sample_affine_crop(center, size, frame_size, rng.lognormal(0, 0.15), rng)
        return _extract_patch(crop, transform)

    def _add_main_lesion(self, patch: Patch, rng: np.random.Generator) -> None:
        """Add a pasted lesion, synthetic new vessels, or nothing."""
        random_value = rng.random()
        if random_value < self.stage.transplants and self._positive_crops[self.main_lesion]:
            self._paste_lesion(patch, rng)
        elif random_value > 1 - self.stage.synthetic_new_vessels and Lesion.NV in patch.masks:
            x, y = (rng.uniform(0.25, 0.75, 2) * self.stage.size).astype(int).tolist()
            radius = self.recipe.frame_size * rng.uniform(0.018, 0.085)
            patch.image, mask = add_new_vessels(patch.image, (x, y), radius, rng)
            patch.masks[Lesion.NV] = np.maximum(patch.masks[Lesion.NV], mask & patch.fov_mask)
        else:
            return
        patch.evidence = np.full_like(patch.evidence, np.nan)

    def _paste_lesion(self, patch: Patch, rng: np.random.Generator) -> None:
        """Copy-paste augmentation. Normal retina is pasted too, so the seam carries no label."""
        lesion = self.main_lesion
        donor = self._sample_patch(lesion, rng)
        region = cv2.compare(donor.masks[lesion], np.array([LESION_VALUE]), cv2.CMP_EQ)
        if rng.random() < SHAM_PASTE_PROBABILITY:
            donor = self._sample_patch(None, rng)
            if lesion not in donor.masks:
                return
        common_fov = cv2.erode(donor.fov_mask, np.ones((15, 15), np.uint8)) & patch.fov_mask
        region = cv2.dilate(region, np.ones((5, 5), np.uint8)) & common_fov
        opacity = cv2.GaussianBlur(region.astype(np.float32) / 255, (0, 0), 2.5)[..., None]
        added_detail = _extract_detail(donor.image)
        added_detail *= donor.illumination.gain / patch.illumination.gain * rng.uniform(0.7, 1.2)
        removed_detail = _extract_detail(patch.image) * rng.uniform(0, 0.6)
        blended = patch.image + opacity * (added_detail - removed_detail)
        patch.image = blended.clip(0, 255).round().astype(np.uint8)
        for name, mask in patch.masks.items():
            added_mask = donor.masks.get(name, np.full_like(mask, IGNORE_VALUE)) & region
            if name != lesion:
                # The donor's other lesions are left out of the loss.
                added_mask = added_mask & IGNORE_VALUE
            patch.masks[name] = np.maximum(mask, added_mask)


def build_segmentation_targets(
    masks: dict[str, MaskImage], outputs: Sequence[str], size: int
) -> tuple[FloatArray, FloatArray]:
    """Downsample masks to the segmenter's output.

    Args:
        masks: By lesion. One that is not annotated has no entry.
        outputs: The segmenter's channels.
        size: The side of its maps.

    Returns:
        The foreground fraction of each cell's labelled pixels, and the labelled fraction of the
        cell. Both have shape (len(outputs), size, size).
    """
    targets = np.zeros((len(outputs), size, size), np.float32)
    weights = np.zeros_like(targets)
    for index, name in enumerate(outputs):
        if (mask := masks.get(name)) is None:
            continue
        weights[index] = 1
        if mask.any():
            indicators = np.dstack([mask == LESION_VALUE, mask != IGNORE_VALUE]).astype(np.float32)
            fractions = cv2.resize(indicators, (size, size), interpolation=cv2.INTER_AREA)
            foreground, labelled = cv2.split(fractions)
            targets[index], weights[index] = foreground / np.maximum(labelled, 1e-6), labelled
    return targets, weights


def _extract_detail(image: RgbImage) -> FloatArray:
    return np.asarray(image.astype(np.float32) - cv2.blur(image, DETAIL_KERNEL))


def _extract_patch(crop: CachedCrop, transform: AffineCrop) -> Patch:
    illumination = crop.load_illumination()
    local_mean = transform.apply(illumination.local_mean, transform.size // 8)
    return Patch(
        image=transform.apply(crop.load_image()),
        fov_mask=transform.apply(crop.load_fov_mask(), interpolate=False),
        illumination=Illumination(local_mean, illumination.gain),
        masks={
            name: transform.apply(crop.load_mask(name), interpolate=False)
            for name in crop.annotated_lesions
        },
        evidence=build_evidence_targets(crop.sample, is_representative=False),
    )
