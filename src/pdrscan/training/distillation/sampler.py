"""Class-balanced, augmented batches from a crop store."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.core.labels import ImageType, Lesion, QualityDefect
from pdrscan.model.spec import Head
from pdrscan.training.distillation.copy_paste import paste_detail
from pdrscan.training.distillation.crop_records import CropRecord
from pdrscan.training.distillation.crop_store import CropStore
from pdrscan.training.distillation.geometry import augment_geometry
from pdrscan.training.distillation.photometry import (
    augment_color,
    augment_sharpness,
    simulate_defect,
    simulate_resaving,
)

MIN_GROUP_SIZE = 12  # a smaller group is not oversampled any further
VISIBLE_PDR_BOOST = 1.5
HARD_NEGATIVE_BOOST = 6.0  # at a PDR probability of 1
SYNTHETIC_NV_FRACTION, OUT_OF_RANGE_FRACTION = 0.025, 0.07
LABEL_NOISE, INVISIBLE_PDR_LABEL_NOISE, COPY_PASTE_LABEL_NOISE = 0.003, 0.2, 0.03
IMAGES_PER_PASTE, IMAGES_PER_DEFECT, IMAGES_PER_RESAVE = 16, 24, 3
SHAM_PASTE_PROBABILITY = 0.35  # normal retina is pasted too, so that the seam carries no label
DEFECT_PROBABILITIES = {
    QualityDefect.BLURRED: 0.4,
    QualityDefect.DARK: 0.17,
    QualityDefect.ARTEFACT: 0.23,
    QualityDefect.NO_MACULA: 0.2,
}


@dataclass(frozen=True, kw_only=True)
class Batch:
    indices: Tensor  # into the crop store
    is_unaltered: Tensor  # neither pasted on nor degraded
    images: Tensor  # (batch, 3, size, size), 0 to 255
    clean_images: Tensor  # the same, before noise and compression
    fov_masks: Tensor
    candidate_classes: Tensor  # per logit: whether the labels allow that class
    label_noise: Tensor
    is_in_range: Tensor
    map_targets: Tensor  # (batch, maps, map size, map size)
    map_weights: Tensor  # 0 where the label is unknown


class BatchSampler:
    """Oversamples rare labels within each source, so that the camera predicts the label less."""

    def __init__(self, store: CropStore, map_size: int):
        self.store, self.map_size = store, map_size
        records = store.records
        self.weights = self._to_tensor(_compute_sampling_weights(records))
        self.is_in_range = self._to_tensor([r.image_type == ImageType.STANDARD for r in records])
        self.label_noise = self._to_tensor(
            [INVISIBLE_PDR_LABEL_NOISE if r.is_invisible_pdr else LABEL_NOISE for r in records]
        )
        is_real = self._to_tensor([not record.is_synthetic for record in records])
        is_usable = (self.weights > 0) & is_real & self.is_in_range
        has_nv = self._to_tensor([Lesion.NV in record.present_lesions for record in records])
        is_gradable = self._to_tensor([r.sample.is_gradable is not False for r in records])
        self.donor_weights = (is_usable & has_nv & is_gradable).float()
        self.host_weights = (is_usable & self._to_tensor([r.is_quiet_eye for r in records])).float()
        self.can_paste = bool(self.donor_weights.any() and self.host_weights.any())
        self.is_minable = is_usable & self._to_tensor([r.is_minable_negative for r in records])
        self.hardness = torch.zeros_like(self.weights)
        self.active_nv_classes = self._to_tensor(store.get_active_nv_classes())
        is_cuda = self.weights.is_cuda
        self._augment_geometry = torch.compile(augment_geometry, dynamic=False, disable=not is_cuda)
        self._augment_color = torch.compile(augment_color, dynamic=False, disable=not is_cuda)
        self._augment_sharpness = torch.compile(
            augment_sharpness, dynamic=False, disable=not is_cuda
        )

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Batch:
        """Return `batch_size` augmented training images. No step waits for the device."""
        store = self.store
        paste_count = self.can_paste * _round_randomly(batch_size / IMAGES_PER_PASTE, rng)
        weights = self.weights * (1 + HARD_NEGATIVE_BOOST * self.hardness)
        indices = _sample_indices(weights, batch_size)
        if paste_count:
            indices[:paste_count] = _sample_indices(self.host_weights, paste_count)
        images, fov_masks, targets, certain = self._load_transformed(indices)
        map_weights = certain * store.is_annotated[indices][..., None, None]
        candidates, label_noise = store.candidate_classes[indices], self.label_noise[indices]
        is_unaltered = torch.ones_like(indices, dtype=torch.bool)

        for row in range(paste_count):
            donor, donor_fov, donor_targets, _ = self._load_transformed(
                _sample_indices(self.donor_weights, 1)
            )
            is_sham = rng.random() < SHAM_PASTE_PROBABILITY
            if is_sham:
                donor, donor_fov, _, _ = self._load_transformed(
                    _sample_indices(self.host_weights, 1)
                )
            overlap = functional.adaptive_avg_pool2d(donor_fov * fov_masks[row], self.map_size)
            region = donor_targets[:, store.nv_index, None] * -functional.max_pool2d(
                -overlap, 5, 1, 2
            )
            images[row] = paste_detail(images[row, None], donor, region)[0]
            is_unaltered[row].fill_(False)
            if not is_sham:
                map_weights[row] *= region[0] == 0
                map_weights[row, store.nv_index] += region[0, 0] > 0
                targets[row, store.nv_index] = region[0, 0]
                is_visible = region.sum() > 2
                candidates[row] = torch.where(is_visible, self.active_nv_classes, candidates[row])
                label_noise[row].fill_(COPY_PASTE_LABEL_NOISE)

        images = self._augment_color(images)
        defect_count = _round_randomly(batch_size / IMAGES_PER_DEFECT, rng)
        for row in range(paste_count, paste_count + defect_count):
            choice = rng.choice(len(DEFECT_PROBABILITIES), p=list(DEFECT_PROBABILITIES.values()))
            defect = list(DEFECT_PROBABILITIES)[choice]
            images[row] = simulate_defect(images[row, None], defect, rng)[0]
            store.set_class(candidates[row], Head.GRADABLE, "no")
            store.set_class(candidates[row], Head.QUALITY_DEFECT, defect)
            map_weights[row] *= targets[row] == 0
            label_noise[row].fill_(INVISIBLE_PDR_LABEL_NOISE)
            is_unaltered[row].fill_(False)

        degraded = self._augment_sharpness(images)
        resaved_rows = slice(int(rng.integers(IMAGES_PER_RESAVE)), None, IMAGES_PER_RESAVE)
        if len(degraded[resaved_rows]):
            degraded[resaved_rows] = simulate_resaving(degraded[resaved_rows], rng)
        return Batch(
            indices=indices,
            is_unaltered=is_unaltered,
            images=degraded * fov_masks,
            clean_images=images * fov_masks,
            fov_masks=fov_masks,
            candidate_classes=candidates,
            label_noise=label_noise,
            is_in_range=self.is_in_range[indices],
            map_targets=targets,
            map_weights=map_weights,
        )

    def update_hardness(self, batch: Batch, pdr_probabilities: Tensor) -> None:
        """Mine hard negatives: a non-diabetic look-alike that scores high is sampled more often."""
        previous = self.hardness[batch.indices]
        rate = 0.5 * (self.is_minable[batch.indices] & batch.is_unaltered)
        self.hardness[batch.indices] = torch.lerp(previous, pdr_probabilities, rate)

    def _load_transformed(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        crops, masks = self.store.crops[indices], self.store.masks[indices]
        return self._augment_geometry(crops, masks, ~self.is_in_range[indices], self.map_size)

    def _to_tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self.store.crops.device)


def _sample_indices(weights: Tensor, count: int) -> Tensor:
    # torch.multinomial validates its input on the host, which would wait for the device.
    cumulative = weights.double().cumsum(0)
    draws = cumulative[-1] * torch.rand(count, dtype=torch.float64, device=weights.device)
    return torch.searchsorted(cumulative, draws, right=True).clamp(max=len(weights) - 1)


def _round_randomly(value: float, rng: np.random.Generator) -> int:
    return int(value + rng.random())


def _compute_sampling_weights(records: list[CropRecord]) -> list[float]:
    """Each group of equal source and labels gets a probability of the root of its size."""
    groups = [
        (r.sample.source, r.image_type, r.sample.has_pdr, r.sample.grade, r.is_invisible_pdr)
        + (Lesion.NV in r.present_lesions,)
        for r in records
    ]
    is_real = np.array([record.is_training and not record.is_synthetic for record in records])
    sizes = Counter(group for group, is_counted in zip(groups, is_real, strict=True) if is_counted)
    boosts = [
        VISIBLE_PDR_BOOST if r.sample.has_pdr and not r.is_invisible_pdr else 1 for r in records
    ]
    weights = is_real * boosts / np.sqrt([max(sizes[group], MIN_GROUP_SIZE) for group in groups])
    weights /= weights.sum()
    is_synthetic = np.array([record.is_synthetic for record in records])
    is_in_range = np.array([record.image_type == ImageType.STANDARD for record in records])
    for is_member, fraction in (
        (is_synthetic & is_in_range, SYNTHETIC_NV_FRACTION),
        (is_synthetic & ~is_in_range, OUT_OF_RANGE_FRACTION),
    ):
        weights += is_member * fraction / max(1, is_member.sum())
    return list(weights.tolist())
