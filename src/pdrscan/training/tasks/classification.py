"""The classifier's training task: whole crops with their maps, and partial labels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pdrscan.core.arrays import FloatArray
from pdrscan.core.labels import CATEGORIES
from pdrscan.evaluation.metrics import compute_auc
from pdrscan.model.prediction import compute_pdr_probability
from pdrscan.model.preprocessing import preprocess_image, resize_crop
from pdrscan.model.spec import Head
from pdrscan.training.data.cache import CachedCrop
from pdrscan.training.data.class_targets import has_class_label, select_heads
from pdrscan.training.data.image_dataset import ImageSampler
from pdrscan.training.data.map_store import ProbabilityMapStore
from pdrscan.training.fine_tuning import PretrainedModel, list_logits
from pdrscan.training.losses import (
    compute_consistency_loss,
    compute_head_losses,
    compute_partial_label_loss,
    split_heads,
)
from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.recipe import Recipe

EXTRA_HEAD_WEIGHT = 0.5  # in the loss, where the category head has 1
LOSS_WEIGHT_IN_SCORE = 0.1  # where the PDR AUC has 1


class ClassificationTask:
    """Implements `trainer.Task`.

    Args:
        name: Shown in the progress display.
        train: The training split.
        val: The validation split.
        classes: Those of the category head.
        maps: The probability maps of `train` and `val`.
        recipe: The settings.
        weights_source: A model to fine-tune, or a segmenter whose encoder is copied.
    """

    def __init__(
        self,
        name: str,
        train: Sequence[CachedCrop],
        val: Sequence[CachedCrop],
        classes: tuple[str, ...],
        maps: ProbabilityMapStore,
        recipe: Recipe,
        weights_source: nn.Module | PretrainedModel | None = None,
    ):
        self.name, self.maps, self.recipe = name, maps, recipe
        self.stage, self.classes, self.weights_source = recipe.classifier, classes, weights_source
        if isinstance(weights_source, PretrainedModel) and self.stage.fine_tuning:
            self.heads = weights_source.spec.heads
            self.map_names = weights_source.spec.classifier_maps
        else:
            samples = [crop.sample for crop in train]
            self.heads = select_heads(classes, samples, extra_heads=self.stage.extra_heads)
            self.map_names = tuple(name for name in self.stage.maps if name in maps.outputs)
        self.sampler = ImageSampler(train, self.heads, maps, self.map_names, recipe)
        self.image_count = len(self.sampler.crops)
        self.val = [
            crop
            for crop in val
            if not crop.sample.is_wide_field and has_class_label(crop.sample, classes)
        ]

    def build_network(self) -> nn.Module:
        logits = list_logits(self.heads)
        network = Classifier(self.stage, len(self.map_names), len(logits))
        if isinstance(self.weights_source, PretrainedModel):
            self.weights_source.load_weights(network, "classifier", logits)
        elif self.weights_source is not None:
            network.copy_encoder_weights(self.weights_source)
        return network

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        return self.sampler.get_sample(index, rng)

    def get_inputs(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the network's arguments, with each view as a sample of its own."""
        return [tensor.flatten(0, 1) for tensor in batch[: 2 if self.map_names else 1]]

    def compute_loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Return the partial-label loss of all heads, plus the consistency loss."""
        is_candidate, label_noise = (tensor.flatten(0, 1) for tensor in batch[2:])
        logits = network(*self.get_inputs(batch)).float()
        head_sizes = {head: len(classes) for head, classes in self.heads.items()}
        losses = compute_head_losses(logits, is_candidate, label_noise, head_sizes)
        loss = losses.pop(Head.CATEGORY) + EXTRA_HEAD_WEIGHT * sum(losses.values())
        if self.stage.consistency:
            class_logits = split_heads(logits, head_sizes)[Head.CATEGORY]
            loss += self.stage.consistency * compute_consistency_loss(class_logits, is_candidate)
        return loss

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the category loss, and the PDR AUC where it is defined."""
        samples = [crop.sample for crop in self.val]
        logits = torch.stack([self._predict_logits(network, crop, device) for crop in self.val])
        is_candidate = torch.tensor(
            [sample.get_candidate_classes(self.classes) for sample in samples]
        )
        loss = compute_partial_label_loss(logits, is_candidate).mean().item()
        metrics = {"score": -loss, "loss": loss}
        if self.classes != CATEGORIES:
            return metrics
        has_pdr = np.array([sample.has_pdr is True for sample in samples])
        p_pdr = [
            compute_pdr_probability(dict(zip(self.classes, probabilities, strict=True)))
            for probabilities in logits.softmax(1).tolist()
        ]
        auc = float(compute_auc(has_pdr, np.array(p_pdr), np.ones((1, len(samples))))[0])
        if np.isfinite(auc):
            metrics["PDR AUC"] = auc
            if self.stage.best_epoch == "score":
                metrics["score"] = auc - LOSS_WEIGHT_IN_SCORE * loss
        return metrics

    def _predict_logits(self, network: nn.Module, crop: CachedCrop, device: torch.device) -> Tensor:
        resized = resize_crop(crop.load_image(), crop.load_fov_mask(), self.stage.size)
        inputs = [preprocess_image(*resized, self.recipe.preprocessing)]
        if self.map_names:
            inputs.append(self.maps.load_maps(crop, self.map_names))
        logits: Tensor = network(*(torch.from_numpy(array)[None].to(device) for array in inputs))
        return logits[0, : len(self.classes)].cpu().double()
