"""The segmenter's training task, and its prediction on a whole crop."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pdrscan.core.arrays import FloatArray
from pdrscan.core.labels import EVIDENCE_MAPS, Lesion
from pdrscan.evaluation.overlap import OverlapCounts
from pdrscan.model.preprocessing import preprocess_image
from pdrscan.training.data.cache import CachedCrop
from pdrscan.training.data.map_store import ProbabilityMapStore
from pdrscan.training.data.mosaics import MosaicSampler, find_suspect_points
from pdrscan.training.data.patch_dataset import PatchSampler, build_segmentation_targets
from pdrscan.training.fine_tuning import PretrainedModel
from pdrscan.training.hard_negatives import HardNegative, mine_hard_negatives
from pdrscan.training.losses import (
    compute_dice_loss,
    compute_evidence_loss,
    compute_pixel_cross_entropy,
)
from pdrscan.training.networks.segmenter import build_segmenter
from pdrscan.training.recipe import Recipe

CROSS_ENTROPY_WEIGHT, DICE_WEIGHT = 2.0, 0.5
MAIN_LESION_WEIGHT, LESION_WEIGHT, HELPER_WEIGHT = 2.0, 1.0, 0.3
EVIDENCE_WEIGHT, EVIDENCE_CELL_COUNT = 2.0, 3
MAX_NEGATIVE_VAL_IMAGES = 80
ANATOMY = (Lesion.DISC, "vessel")


class SegmentationTask:
    """Implements `trainer.Task`.

    Args:
        name: Shown in the progress display.
        train: The training crops.
        val: The validation crops.
        outputs: The segmenter's channels: lesions, the main one first, helpers, and evidence maps.
        recipe: The settings.
        pretrained_model: The model to fine-tune, if any.
    """

    def __init__(
        self,
        name: str,
        train: Sequence[CachedCrop],
        val: Sequence[CachedCrop],
        outputs: Sequence[str],
        recipe: Recipe,
        pretrained_model: PretrainedModel | None,
    ):
        self.name, self.outputs, self.recipe = name, outputs, recipe
        self.pretrained_model = pretrained_model
        self.masked_outputs = [name for name in outputs if name not in EVIDENCE_MAPS]
        self.sampler = PatchSampler(train, self.masked_outputs, recipe)
        self.image_count = len(self.sampler.crops)
        self._initial_weights: dict[str, Tensor] = {}
        self.lesions = [name for name in outputs if name in recipe.segmenter.lesions]
        annotated = [crop for crop in val if crop.annotated_lesions.intersection(self.lesions)]
        positives = [crop for crop in annotated if crop.present_lesions.intersection(self.lesions)]
        negatives = [crop for crop in annotated if crop.present_lesions.isdisjoint(self.lesions)]
        self.val = positives + negatives[:: len(negatives) // MAX_NEGATIVE_VAL_IMAGES + 1]

    def continue_from(self, network: nn.Module) -> None:
        """Make the next training start from `network`."""
        self.name += " with hard negatives"
        self._initial_weights = network.state_dict()

    def mine_patches(self, maps: ProbabilityMapStore) -> None:
        """Sample hard negatives and mosaics at the peaks of `maps`, which cover `sampler.crops`."""
        lesions = [name for name in self.lesions if name in maps.outputs]
        suspects = [name for name in maps.outputs if name not in ANATOMY]
        hard_negatives, suspect_points = list[HardNegative](), {}
        for crop in self.sampler.crops:
            named_maps = dict(zip(maps.outputs, maps.load_maps(crop, maps.outputs), strict=True))
            lesion_maps = {name: named_maps[name] for name in lesions}
            hard_negatives += mine_hard_negatives(crop, lesion_maps, self.recipe.frame_size)
            if self.recipe.segmenter.mosaics:
                suspect_maps = np.stack([named_maps[name] for name in suspects])
                suspect_points[crop] = find_suspect_points(suspect_maps, crop.load_fov_mask())
        self.sampler.hard_negatives = hard_negatives
        self.sampler.mosaic_sampler = MosaicSampler(suspect_points)

    def build_network(self) -> nn.Module:
        network = build_segmenter(self.recipe.segmenter, len(self.outputs))
        if self._initial_weights:
            network.load_state_dict(self._initial_weights)
        elif self.pretrained_model:
            self.pretrained_model.load_weights(network, "segmenter", self.outputs)
        return network

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        return self.sampler.get_sample(index, rng)

    def get_inputs(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the network's arguments."""
        return batch[:1]

    def compute_loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Return the cross-entropy, plus the Dice loss if it is set, on labelled pixels only."""
        targets, weights, evidence = batch[1:]
        all_logits = network(*self.get_inputs(batch)).float()
        logits, evidence_logits = all_logits.tensor_split([targets.shape[1]], 1)
        loss = self._compute_logit_loss(logits, targets, weights)
        if evidence_logits.numel() and self.recipe.segmenter.mosaics:
            evidence_loss = compute_evidence_loss(evidence_logits, evidence, EVIDENCE_CELL_COUNT)
            return loss + EVIDENCE_WEIGHT * evidence_loss
        return loss

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the loss and each lesion's Dice at probability 0.5."""
        losses, areas, outputs = [], [], self.masked_outputs
        for crop in self.val:
            logits = predict_map_logits(network, crop, self.recipe, device)[:, : len(outputs)]
            masks = {name: crop.load_mask(name) for name in crop.annotated_lesions}
            arrays = build_segmentation_targets(masks, outputs, logits.shape[-1])
            targets, weights = (torch.from_numpy(array)[None] for array in arrays)
            losses.append(self._compute_logit_loss(logits, targets, weights).item())
            predictions = logits > 0
            regions = (predictions * targets, predictions, targets, 1)
            areas.append([(weights * region).sum((0, 2, 3)).tolist() for region in regions])
        areas_by_output = np.reshape(areas, (-1, 4, len(outputs))).T
        dice, dice_gains = {}, []
        for index, lesion in enumerate(self.lesions):
            intersection, predicted_area, target_area, labelled_area = areas_by_output[index]
            if target_area.any():
                dice[lesion] = _compute_mean_dice(intersection, predicted_area, target_area)
                # Without this baseline, an untrained network's noise would beat an empty mask.
                full_mask_dice = _compute_mean_dice(target_area, labelled_area, target_area)
                dice_gains.append(max(0.0, dice[lesion] - full_mask_dice))
        loss = float(np.mean(losses or [0.0]))
        # The main lesion weighs as much as all others together.
        main_gain, *other_gains = dice_gains or [0.0]
        dice_score = (main_gain + float(np.mean(other_gains or [main_gain]))) / 2
        score = -loss if self.recipe.segmenter.best_epoch == "loss" else dice_score
        return {"score": score, "loss": loss} | dice

    def _compute_logit_loss(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        cross_entropy = compute_pixel_cross_entropy(logits, targets, weights)
        if not self.recipe.segmenter.dice_loss:
            return cross_entropy.sum()
        dice_loss = compute_dice_loss(logits, targets, weights)
        output_weights = [MAIN_LESION_WEIGHT] + [
            LESION_WEIGHT if name in self.lesions else HELPER_WEIGHT
            for name in self.masked_outputs[1:]
        ]
        output_losses = CROSS_ENTROPY_WEIGHT * cross_entropy + DICE_WEIGHT * dice_loss
        return (output_losses * logits.new_tensor(output_weights)).sum()


def predict_map_logits(
    network: nn.Module, crop: CachedCrop, recipe: Recipe, device: torch.device
) -> Tensor:
    """Return the segmenter's logits for `crop`, of shape (1, outputs, size, size), on the CPU."""
    image = preprocess_image(
        crop.load_image(), crop.load_fov_mask(), recipe.preprocessing, crop.load_illumination()
    )
    with torch.no_grad():
        logits: Tensor = network(torch.from_numpy(image)[None].to(device))
    return logits.cpu()


def _compute_mean_dice(
    intersection: FloatArray, predicted_area: FloatArray, target_area: FloatArray
) -> float:
    """Return the mean of the pooled Dice and the per-image Dice, from areas of shape (n,)."""
    counts = OverlapCounts(
        intersection=intersection, predicted_area=predicted_area, target_area=target_area
    )
    pooled_counts = counts.sum_weighted(np.ones(len(target_area)))
    return float(counts.dice[target_area > 0].mean() + pooled_counts.dice) / 2
