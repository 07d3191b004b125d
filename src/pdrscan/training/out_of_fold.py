"""The first stage: the segmenter, and out-of-fold probability maps for the classifier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from pdrscan.core.labels import EVIDENCE_MAPS
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.splits import split_by_patient
from pdrscan.training.context import TrainingContext
from pdrscan.training.data.cache import CachedCrop
from pdrscan.training.data.map_store import MapPaths, ProbabilityMapStore
from pdrscan.training.fine_tuning import PretrainedModel
from pdrscan.training.networks.segmenter import build_segmenter
from pdrscan.training.recipe import Recipe, SegmenterStage
from pdrscan.training.tasks.segmentation import SegmentationTask, predict_map_logits
from pdrscan.training.trainer import train_network
from pdrscan.utils.filesystem import write_atomically
from pdrscan.utils.hashing import compute_key

MINING_LR_FACTOR = 0.5


@dataclass(frozen=True)
class TrainedSegmenter:
    network: nn.Module
    directory: Path


class SegmenterCrossValidation:
    """Trains the final segmenter, and one for each fold.

    Args:
        train: The training split.
        val: The validation split.
        dataset_size: The image count of all splits, to which `share_of_photographs` refers.
        recipe: The settings.
        context: The devices and the work directory.
        pretrained_model: The model to fine-tune, if any.
    """

    def __init__(
        self,
        train: Sequence[CachedCrop],
        val: Sequence[CachedCrop],
        dataset_size: int,
        recipe: Recipe,
        context: TrainingContext,
        pretrained_model: PretrainedModel | None = None,
    ):
        self.recipe, self.context, self.pretrained_model = recipe, context, pretrained_model
        stage = recipe.segmenter
        if pretrained_model:
            self.outputs = pretrained_model.spec.segmenter_outputs
        else:
            present_lesions = {name for crop in train for name in crop.present_lesions}
            self.outputs = tuple(name for name in stage.outputs if name in present_lesions)
        if stage.mosaics and self.outputs and any(crop.sample.grade for crop in train):
            self.outputs = tuple(dict.fromkeys((*self.outputs, *EVIDENCE_MAPS)))
        train = [crop for crop in train if not crop.sample.is_wide_field]
        val = [crop for crop in val if not crop.sample.is_wide_field]
        if stage.share_of_photographs < 1:
            train = [crop for crop in train if crop.annotated_lesions]
            fraction = stage.share_of_photographs * dataset_size / max(len(train), 1)
            if fraction < 1:
                train, _ = self._split_crops(train, [fraction, 1 - fraction])
        if stage.own_val_share:
            train, val = self._split_crops(train, [1 - stage.own_val_share, stage.own_val_share])
        self.train, self.val = train, val

    def train_segmenter(self) -> TrainedSegmenter:
        """Return the final segmenter, trained on all folds."""
        return self._train_on_crops("Segmenter", self.train, epoch_factor=1)

    def predict_maps(
        self, final_segmenter: TrainedSegmenter, crops: Sequence[CachedCrop]
    ) -> ProbabilityMapStore:
        """Return the maps of `crops`: out of fold for those in a fold, else `final_segmenter`'s."""
        map_paths: MapPaths = {}
        for fold_number, held_out in enumerate(self.get_folds(), 1):
            map_paths |= self._write_maps(self._train_fold(fold_number, held_out), held_out)
        remaining = [crop for crop in crops if crop.directory not in map_paths]
        map_paths |= self._write_maps(final_segmenter, remaining)
        return ProbabilityMapStore(self.outputs, map_paths)

    def predict_initial_maps(
        self, model: PretrainedModel, crops: Sequence[CachedCrop]
    ) -> ProbabilityMapStore:
        """Return the maps of `crops` by the segmenter of `model`, before any training."""
        outputs = model.spec.segmenter_outputs
        network = build_segmenter(self.recipe.segmenter, len(outputs))
        model.load_weights(network, "segmenter", outputs)
        directory = self.context.directory / f"segmenter-{compute_key(model.weights_hash)}"
        segmenter = TrainedSegmenter(network.to(self.context.fabric.device).eval(), directory)
        return ProbabilityMapStore(outputs, self._write_maps(segmenter, crops))

    def create_task(self, name: str, train: Sequence[CachedCrop]) -> SegmentationTask:
        """Return the task of training a segmenter on `train`."""
        return SegmentationTask(
            name, train, self.val, self.outputs, self.recipe, self.pretrained_model
        )

    def get_folds(self) -> list[list[CachedCrop]]:
        """Return the training crops split by patient; empty if the recipe has one fold."""
        count = self.recipe.segmenter.folds
        return self._split_crops(self.train, [1 / count] * count) if count > 1 else []

    def _split_crops(
        self, crops: Sequence[CachedCrop], fractions: list[float]
    ) -> list[list[CachedCrop]]:
        crop_by_sample = {crop.sample: crop for crop in crops}

        def get_stratum(sample: Sample) -> str:
            present_lesions = crop_by_sample[sample].present_lesions
            return next((name for name in self.outputs if name in present_lesions), "")

        parts = split_by_patient(list(crop_by_sample), fractions, get_stratum)
        return [[crop_by_sample[sample] for sample in part] for part in parts]

    def _train_fold(self, fold_number: int, held_out: Sequence[CachedCrop]) -> TrainedSegmenter:
        stage = self.recipe.segmenter
        held_out_patients = {crop.sample.patient for crop in held_out}
        train = [crop for crop in self.train if crop.sample.patient not in held_out_patients]
        name = f"Segmenter for fold {fold_number}/{stage.folds}"
        return self._train_on_crops(name, train, stage.fold_effort)

    def _write_maps(self, segmenter: TrainedSegmenter, crops: Sequence[CachedCrop]) -> MapPaths:
        context = self.context
        map_paths = {
            crop.directory: segmenter.directory / "maps" / f"{crop.directory.name}.npy"
            for crop in crops
        }
        missing = [
            crop for crop in context.get_shard(crops) if not map_paths[crop.directory].exists()
        ]
        for crop in context.progress(missing, "Predicting maps", len(missing)):
            logits = predict_map_logits(segmenter.network, crop, self.recipe, context.fabric.device)
            with write_atomically(map_paths[crop.directory]) as temporary_path:
                np.save(temporary_path, logits[0].sigmoid().half().numpy())
        context.fabric.barrier()
        return map_paths

    def _train_on_crops(
        self, name: str, train: Sequence[CachedCrop], epoch_factor: float
    ) -> TrainedSegmenter:
        """Train a segmenter, then continue at a lower learning rate with its hard negatives."""
        recipe, context, full_stage = self.recipe, self.context, self.recipe.segmenter
        epochs = math.ceil(full_stage.epochs * epoch_factor)
        stage = full_stage.model_copy(update={"epochs": epochs})
        directory = context.directory / f"segmenter-{self._compute_cache_key(stage, train)}"
        task = self.create_task(name, train)
        if self.pretrained_model and stage.mosaics:
            task.mine_patches(self.predict_initial_maps(self.pretrained_model, task.sampler.crops))
        network = train_network(task, stage, recipe.seed, directory, context)
        segmenter = TrainedSegmenter(network, directory)
        if not full_stage.mining_epochs:
            return segmenter

        map_paths = self._write_maps(segmenter, task.sampler.crops)
        task.mine_patches(ProbabilityMapStore(self.outputs, map_paths))
        task.continue_from(network)
        epochs = math.ceil(full_stage.mining_epochs * epoch_factor)
        learning_rate = full_stage.learning_rate * MINING_LR_FACTOR
        stage = full_stage.model_copy(update={"epochs": epochs, "learning_rate": learning_rate})
        directory = directory.with_name(f"{directory.name}-mined-{epochs}")
        network = train_network(task, stage, recipe.seed + 1, directory, context)
        return TrainedSegmenter(network, directory)

    def _compute_cache_key(self, stage: SegmenterStage, train: Sequence[CachedCrop]) -> str:
        settings = (
            stage.model_dump(exclude_defaults=True, exclude={"mining_epochs"}),
            *self.recipe.get_shared_settings().values(),
            self.recipe.seed,
        )
        data = [
            [(crop.directory.name, sorted(crop.annotated_lesions)) for crop in crops]
            for crops in (train, self.val)
        ]
        initial_weights = [self.pretrained_model.weights_hash] if self.pretrained_model else []
        return compute_key(settings, data, *initial_weights)
