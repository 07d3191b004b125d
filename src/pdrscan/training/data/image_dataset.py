"""The classifier's training samples: augmented crops with their maps and candidate classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import BoolArray, FloatArray, MaskImage, ProbabilityMap, RgbImage
from pdrscan.core.labels import CATEGORIES, GRADES, Category, ImageType, Lesion, QualityDefect
from pdrscan.datasets.labels import Sample
from pdrscan.imaging.synthetic.degradations import (
    add_macular_shadow,
    compress_jpeg,
    simulate_quality_defect,
)
from pdrscan.imaging.synthetic.image_types import render_image_type
from pdrscan.imaging.synthetic.new_vessels import add_new_vessels
from pdrscan.model.preprocessing import preprocess_image, resize_crop
from pdrscan.model.spec import Head
from pdrscan.training.data.augmentation import (
    augment_color,
    augment_exposure,
    augment_fov_mask,
    augment_paper_brightness,
    augment_probability_maps,
    sample_full_image_crop,
    sample_paper_crop,
)
from pdrscan.training.data.cache import CachedCrop
from pdrscan.training.data.class_targets import (
    Heads,
    build_class_targets,
    is_invisible_pdr,
)
from pdrscan.training.data.map_store import ProbabilityMapStore
from pdrscan.training.data.sampling import GroupBalancedSampler, get_shuffled_index
from pdrscan.training.recipe import Recipe

MIN_DISC_OFFSET = 0.25  # of the crop; a disc this far from the center implies a central macula
JPEG_PROBABILITY, JPEG_QUALITY_RANGE = 0.3, (80, 98)
SHADOWS_PER_DEFECT = 0.3  # the probability of a macular shadow, relative to `spoiled`
IMAGE_TYPE_PROBABILITIES = {
    ImageType.OTHER: 0.12,
    ImageType.MONOCHROME: 0.1,
    ImageType.FALSE_COLOR: 0.4,
    ImageType.FILTERED: 0.1,
    ImageType.COMPOSITE: 0.14,
    ImageType.EXTERNAL_EYE: 0.14,
}
# Blur is listed twice because it is sampled twice as often.
SAMPLED_DEFECTS = (
    QualityDefect.BLURRED,
    QualityDefect.BLURRED,
    QualityDefect.DARK,
    QualityDefect.ARTEFACT,
)


@dataclass(frozen=True)
class _AugmentedImage:
    image: RgbImage
    fov_mask: MaskImage
    targets: list[bool]
    map_scale: float = 1  # a synthetic defect hides lesions from the segmenter too


class ImageSampler:
    """Samples the labelled images of `crops`.

    Args:
        crops: The training split.
        heads: The classifier's heads.
        maps: The probability maps of `crops`.
        map_names: The maps that the classifier reads.
        recipe: The settings.
    """

    def __init__(
        self,
        crops: Sequence[CachedCrop],
        heads: Heads,
        maps: ProbabilityMapStore,
        map_names: Sequence[str],
        recipe: Recipe,
    ):
        self.heads, self.maps, self.map_names = heads, maps, map_names
        self.recipe, self.stage = recipe, recipe.classifier
        # Every image has a type, so that head alone does not make it a labelled one.
        label_heads = {head: names for head, names in heads.items() if head != Head.IMAGE_TYPE}
        self.crops = [crop for crop in crops if not all(_build_targets(crop.sample, label_heads))]
        groups = [(crop.sample.source, *_build_targets(crop.sample, heads)) for crop in self.crops]
        self._sampler = GroupBalancedSampler(groups, self.stage.balance)

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        """Return the images, maps, targets and label noise of one or two views, each stacked."""
        if self.stage.balance:
            crop = self.crops[self._sampler.sample_index(rng)]
        else:
            crop = self.crops[get_shuffled_index(index, len(self.crops), self.recipe.seed)]
        maps = self.maps.load_maps(crop, self.map_names)
        image = crop.load_image()
        is_doubtful = is_invisible_pdr(crop.sample, crop.annotated_lesions, crop.present_lesions)
        has_maps = self.recipe.augmentation == "paper" or rng.random() >= self.stage.map_dropout
        if (
            self._accepts_synthetic_nv(crop.sample)
            and rng.random() < self.stage.synthetic_new_vessels
        ):
            image = self._add_synthetic_nv(image, maps, rng)
            labels = replace(
                crop.sample, has_pdr=True, category=Category.ACTIVE_NV, grade=GRADES[-1]
            )
            crop = replace(crop, sample=labels)
            # A faint frond may vanish at the classifier's size, so it needs its map or tolerance.
            has_maps = has_maps or not self.stage.label_noise
            is_doubtful = not has_maps
        label_noise = np.float32(self.stage.label_noise * is_doubtful)
        image, fov_mask = resize_crop(image, crop.load_fov_mask(), self.stage.size)
        if not has_maps:
            maps[:] = 0
        view_count = 2 if self.stage.consistency else 1
        views = [
            (*self._sample_view(crop, image, fov_mask, maps, rng), label_noise)
            for _ in range(view_count)
        ]
        return tuple(map(np.stack, zip(*views, strict=True)))

    def _accepts_synthetic_nv(self, sample: Sample) -> bool:
        return (
            self.stage.synthetic_new_vessels > 0
            and self.recipe.augmentation == "cameras"
            and self.heads[Head.CATEGORY] == CATEGORIES
            and sample.has_pdr is False
            and sample.is_gradable is not False
            and not sample.is_wide_field
        )

    def _add_synthetic_nv(
        self, image: RgbImage, maps: ProbabilityMap, rng: np.random.Generator
    ) -> RgbImage:
        """Return `image` with one or two fronds, and mark them in the NV channel of `maps`."""
        size = len(image)
        for _ in range(rng.integers(1, 3)):
            x, y = (size * rng.uniform([0.15, 0.2], [0.85, 0.8])).astype(int).tolist()
            image, mask = add_new_vessels(image, (x, y), size * rng.uniform(0.033, 0.09), rng)
            if Lesion.NV in self.map_names:
                nv_map = maps[self.map_names.index(Lesion.NV)]
                coarse_mask = cv2.resize(mask, nv_map.shape, interpolation=cv2.INTER_AREA)
                soft_mask = cv2.GaussianBlur(coarse_mask.astype(np.float32) / 255, (0, 0), 0.7)
                np.maximum(nv_map, soft_mask * rng.uniform(0.9, 1), out=nv_map)
        return image

    def _sample_view(
        self,
        crop: CachedCrop,
        image: RgbImage,
        fov_mask: MaskImage,
        maps: ProbabilityMap,
        rng: np.random.Generator,
    ) -> tuple[FloatArray, ProbabilityMap, BoolArray]:
        preprocessing = self.recipe.preprocessing
        if self.recipe.augmentation == "paper":
            transform = sample_paper_crop(self.stage.size, rng)
            inputs = preprocess_image(
                transform.apply(image), transform.apply(fov_mask), preprocessing
            )
            inputs = augment_paper_brightness(inputs, rng)
            targets = _build_targets(crop.sample, self.heads)
        else:
            transform = sample_full_image_crop(
                self.stage.size, rng, is_wide_field=crop.sample.is_wide_field
            )
            fov_mask = augment_fov_mask(transform.apply(fov_mask), rng)
            augmented = self._augment_image(crop, transform.apply(image), fov_mask, rng)
            fov_mask, targets = augmented.fov_mask, augmented.targets
            image = augmented.image
            if rng.random() < JPEG_PROBABILITY:
                image = compress_jpeg(image, int(rng.integers(*JPEG_QUALITY_RANGE)))
            image = cast(RgbImage, cv2.copyTo(image, fov_mask))
            inputs = augment_color(preprocess_image(image, fov_mask, preprocessing), rng)
            inputs = cast(FloatArray, cv2.copyTo(inputs, fov_mask))
            maps = augment_probability_maps(maps, rng) * augmented.map_scale
        channels = [transform.apply(channel, len(channel)) for channel in maps]
        maps = np.array(channels, np.float32).reshape(maps.shape)
        return inputs, maps, np.array(targets)

    def _augment_image(
        self, crop: CachedCrop, image: RgbImage, fov_mask: MaskImage, rng: np.random.Generator
    ) -> _AugmentedImage:
        """Return an unsupported image, `image` with a synthetic defect, or `image` re-exposed."""
        sample, random_value = crop.sample, rng.random()
        if Head.IMAGE_TYPE in self.heads and random_value < self.stage.other_pictures:
            image_types, probabilities = zip(*IMAGE_TYPE_PROBABILITIES.items(), strict=True)
            image_type = ImageType(rng.choice(image_types, p=probabilities))
            image, fov_mask, image_type = render_image_type(image, fov_mask, image_type, rng)
            if image_type not in self.heads[Head.IMAGE_TYPE]:  # A version 1 head has three types.
                image_type = ImageType.OTHER
            targets = build_class_targets(sample, self.heads, image_type)
            return _AugmentedImage(image, fov_mask, targets, map_scale=rng.random() ** 2)
        if Head.GRADABLE in self.heads and random_value > 1 - self.stage.spoiled:
            macular_defects = [QualityDefect.NO_MACULA] if self._is_macula_central(crop) else []
            defect = QualityDefect(rng.choice([*SAMPLED_DEFECTS, *macular_defects]))
            image = simulate_quality_defect(image, defect, rng)
            targets = _build_targets(sample, self.heads, defect)
            return _AugmentedImage(image, fov_mask, targets, map_scale=rng.random() ** 3)
        image = augment_exposure(image, rng)
        accepts_shadow = Head.GRADABLE in self.heads and not sample.is_wide_field
        if accepts_shadow and rng.random() < SHADOWS_PER_DEFECT * self.stage.spoiled:
            targets = _build_targets(sample, self.heads, QualityDefect.NO_MACULA)
            return _AugmentedImage(add_macular_shadow(image, rng), fov_mask, targets)
        return _AugmentedImage(image, fov_mask, _build_targets(sample, self.heads))

    def _is_macula_central(self, crop: CachedCrop) -> bool:
        if Lesion.DISC not in crop.present_lesions:
            return False
        disc_center = crop.load_anchor_points(Lesion.DISC).mean(axis=0) / self.recipe.frame_size
        return bool(np.linalg.norm(disc_center - 0.5) > MIN_DISC_OFFSET)


def _build_targets(sample: Sample, heads: Heads, defect: QualityDefect | None = None) -> list[bool]:
    return build_class_targets(sample, heads, sample.image_type or ImageType.STANDARD, defect)
