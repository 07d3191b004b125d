"""The two-stage training pipeline: crops, segmenter, probability maps, classifier."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import timm
from torch import nn

from pdrscan.core.errors import DatasetError, RecipeError
from pdrscan.core.labels import Split
from pdrscan.datasets.dataset import Dataset
from pdrscan.model.spec import ModelSpec
from pdrscan.training.context import TrainingContext
from pdrscan.training.data.cache import cache_crops
from pdrscan.training.data.class_targets import has_class_label
from pdrscan.training.data.map_store import ProbabilityMapStore
from pdrscan.training.export import export_networks
from pdrscan.training.fine_tuning import PretrainedModel
from pdrscan.training.out_of_fold import (
    SegmenterCrossValidation,
    TrainedSegmenter,
)
from pdrscan.training.pruning.recovery import prune_network
from pdrscan.training.recipe import GOOGLENET, Recipe
from pdrscan.training.tasks.classification import ClassificationTask
from pdrscan.training.trainer import train_network
from pdrscan.utils.hashing import compute_key

# The fields of a pretrained model's spec that remain in force until they are fitted again.
CALIBRATED_FIELDS = {
    "fusions",
    "calibration",
    "referable_calibration",
    "thresholds",
    "postprocessing",
}
ENCODER_SETTINGS = ("network", "googlenet_variant", "googlenet_width")


@dataclass(frozen=True)
class TrainedClassifier:
    network: nn.Module
    task: ClassificationTask
    directory: Path


class TrainingPipeline:
    """Runs each stage on first use, reusing the results in the work directory.

    Args:
        dataset: Only its training and validation splits are read.
        recipe: The settings.
        context: The devices and the work directory.
        pretrained_model: The model to fine-tune, if any.

    Raises:
        DatasetError: A split has no label, or no training image has a mask.
        RecipeError: A network is unknown.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        context: TrainingContext,
        pretrained_model: PretrainedModel | None = None,
    ):
        self.dataset, self.recipe, self.context = dataset, recipe, context
        self.pretrained_model = pretrained_model
        _check_networks(recipe, is_fine_tuning=pretrained_model is not None)
        samples = [sample for sample in dataset.samples if recipe.includes_sample(sample)]
        for split in (Split.TRAIN, Split.VAL):
            split_samples = (sample for sample in samples if sample.split == split)
            if not any(has_class_label(sample, dataset.classes) for sample in split_samples):
                raise DatasetError(f"{dataset.table_path}: no labelled image in {split}")
        development_samples = [sample for sample in samples if sample.split != Split.TEST]
        crops = cache_crops(dataset, development_samples, recipe, context)
        self.train = [crop for crop in crops if crop.sample.split == Split.TRAIN]
        self.val = [crop for crop in crops if crop.sample.split == Split.VAL]
        self.cross_validation = SegmenterCrossValidation(
            self.train, self.val, len(samples), recipe, context, pretrained_model
        )
        outputs = self.cross_validation.outputs
        self.lesions = tuple(name for name in recipe.segmenter.lesions if name in outputs)
        if not self.lesions:
            raise DatasetError(
                f"{dataset.root / 'masks'}: no training image has a mask of "
                f"{', '.join(recipe.segmenter.lesions)}. "
                "Add masks, or fine-tune with --from default"
            )

    @cached_property
    def segmenter(self) -> TrainedSegmenter:
        return self.cross_validation.train_segmenter()

    @cached_property
    def maps(self) -> ProbabilityMapStore:
        crops = self.train + self.val
        if self.pretrained_model and self.recipe.classifier.initial_maps:
            return self.cross_validation.predict_initial_maps(self.pretrained_model, crops)
        return self.cross_validation.predict_maps(self.segmenter, crops)

    def train_classifier(self, name: str = "Classifier", trial: int = 0) -> TrainedClassifier:
        """Train the segmenter, if that is still to do, and then a classifier.

        Args:
            name: Shown in the progress display.
            trial: Added to the recipe's seed.
        """
        # Every process takes part in training it, also if the classifier reads no map.
        segmenter = self.segmenter
        recipe, stage = self.recipe, self.recipe.classifier
        maps = self.maps if stage.maps else ProbabilityMapStore((), {})
        weights_source: nn.Module | PretrainedModel | None = self.pretrained_model
        weights_id = self.pretrained_model and self.pretrained_model.weights_hash
        if stage.start_from_segmenter and not self.pretrained_model:
            weights_source, weights_id = segmenter.network, segmenter.directory.name
        task = ClassificationTask(
            name, self.train, self.val, self.dataset.classes, maps, recipe, weights_source
        )
        seed = recipe.seed + trial
        settings = stage.model_dump(exclude_defaults=True), recipe.get_shared_settings(), seed
        data = [
            (crop.directory.name, crop.sample.get_label_values(), maps.get_segmenter_id(crop))
            for crop in self.train + self.val
        ]
        key = compute_key(settings, task.heads, data, weights_id)
        directory = self.context.directory / f"classifier-{key}"
        network = train_network(task, stage, seed, directory, self.context)
        return TrainedClassifier(network, task, directory)

    def prune_segmenter(self) -> nn.Module:
        """Return the segmenter's network, pruned if the recipe says so."""
        segmenter, recipe = self.segmenter, self.recipe
        if not (settings := recipe.pruning.get("segmenter")):
            return segmenter.network
        task = self.cross_validation.create_task("Segmenter", self.cross_validation.train)
        task.mine_patches(self.maps)
        return prune_network(
            segmenter.network, segmenter.directory, task, recipe.segmenter, settings, self.context
        )

    def prune_classifier(self, classifier: TrainedClassifier) -> TrainedClassifier:
        """Return `classifier`, pruned if the recipe says so."""
        if not (settings := self.recipe.pruning.get("classifier")):
            return classifier
        stage = self.recipe.classifier
        network = prune_network(
            classifier.network, classifier.directory, classifier.task, stage, settings, self.context
        )
        return replace(classifier, network=network)

    def build_spec(self, classifier: TrainedClassifier) -> ModelSpec:
        """Return the spec of the segmenter with `classifier`, with no checksums and not fitted."""
        recipe, pretrained_model = self.recipe, self.pretrained_model
        inherited = (
            pretrained_model.spec.model_dump(include=CALIBRATED_FIELDS) if pretrained_model else {}
        )
        return ModelSpec(
            **inherited,
            heads=classifier.task.heads,
            lesions=self.lesions,
            segmenter_outputs=self.cross_validation.outputs,
            classifier_maps=classifier.task.map_names,
            preprocessing=recipe.preprocessing,
            frame_size=recipe.frame_size,
            classifier_size=recipe.classifier.size,
            checksums={},
        )

    def export_model(
        self, segmenter: nn.Module, classifier: TrainedClassifier, directory: Path
    ) -> ModelSpec:
        """Write the networks into `directory`, and return `build_spec` with their checksums."""
        map_count = len(classifier.task.map_names)
        checksums = export_networks(
            segmenter, classifier.network, map_count, self.recipe, directory
        )
        return self.build_spec(classifier).model_copy(update={"checksums": checksums})


def _check_networks(recipe: Recipe, *, is_fine_tuning: bool) -> None:
    for name, stage in recipe.stages.items():
        if stage.network != GOOGLENET and not timm.is_model(stage.network):
            raise RecipeError(
                f"{name}.network must be {GOOGLENET} or a timm model; got '{stage.network}'"
            )
    if recipe.classifier.start_from_segmenter and not is_fine_tuning:
        for setting in ENCODER_SETTINGS:
            values = [getattr(stage, setting) for stage in recipe.stages.values()]
            if values[0] != values[1]:
                raise RecipeError(
                    f"start_from_segmenter needs the same {setting} in both stages; got {values}"
                )
