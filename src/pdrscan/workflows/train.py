"""From a data set to a calibrated model directory."""

import logging
from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pdrscan.core.errors import DatasetError, RecipeError
from pdrscan.core.labels import CATEGORIES, Lesion, Split
from pdrscan.datasets.dataset import Dataset
from pdrscan.evaluation.calibration.fitting import (
    DEFAULT_SENSITIVITY,
    collect_calibration_samples,
    fit_spec,
)
from pdrscan.evaluation.calibration.fusion import fit_fusions
from pdrscan.evaluation.scoring import evaluate_samples
from pdrscan.evaluation.summary import summarize_evaluation
from pdrscan.model.directory import resolve_model_directory, save_model
from pdrscan.model.runtime import Model
from pdrscan.model.spec import (
    CLASSIFIER_FILE,
    PRESCREENER_FILE,
    SEGMENTER_FILE,
    SPEC_FILE,
    TRAINING_HASHES_FILE,
    WEIGHTS_FILE,
    ModelSpec,
    check_no_existing_model,
    write_spec,
)
from pdrscan.model.training_hashes import read_training_hashes
from pdrscan.training.recipe import Recipe, adapt_recipe_to_lesions, load_recipe, scale_recipe
from pdrscan.training.work_directory import (
    claim_contact_sheet,
    delete_work_directory,
    get_export_directory,
)
from pdrscan.utils.filesystem import PathLike
from pdrscan.utils.hashing import compute_sha256
from pdrscan.utils.optional_dependencies import require_extra
from pdrscan.utils.ownership import check_outputs, claim_outputs
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.workflows.check import load_validated_dataset

with require_extra("train"):
    from pdrscan.training.context import TrainingContext, create_training_context
    from pdrscan.training.distillation.pipeline import distill_model
    from pdrscan.training.fine_tuning import PretrainedModel
    from pdrscan.training.pipeline import TrainingPipeline

logger = logging.getLogger(__name__)

OWNER = "model"
WORK_DIRECTORY = "training-work"
MODEL_FILES = (
    SEGMENTER_FILE,
    CLASSIFIER_FILE,
    PRESCREENER_FILE,
    WEIGHTS_FILE,
    TRAINING_HASHES_FILE,
    SPEC_FILE,
)
DEVELOPMENT_SPLITS = (Split.TRAIN, Split.VAL)


def train(
    dataset: PathLike,
    out: PathLike,
    *,
    recipe: PathLike = "default",
    start_from: PathLike | None = None,
    epochs: int | None = None,
    size: int | None = None,
    work: PathLike | None = None,
    devices: int | None = None,
    nodes: int = 1,
    progress: ProgressReporter = disable_progress,
) -> ModelSpec | None:
    """Train and calibrate a model, as `pdrscan train` does. A repeated call resumes.

    Args:
        dataset: A data set directory.
        out: The model directory to write.
        recipe: A built-in recipe's name, or a TOML file.
        start_from: A model directory to start from, or `default` for the shipped model. With the
            default `recipe` it is fine-tuned briefly; another must have its architecture.
        epochs: Epochs of each network. None keeps the recipe's.
        size: The side of the fundus crop, in px. None keeps the recipe's.
        work: A directory that keeps crops and checkpoints. By default they are deleted at the end.
        devices: GPUs or CPU processes per node. None means every GPU.
        nodes: The number of machines.
        progress: Reports the progress of each step.

    Returns:
        The content of `model.json`; None in every process but the first.

    Raises:
        DatasetError: The data set is invalid, or lacks labels that the recipe needs.
        ModelError: `out` already holds a model, or `start_from` holds none.
        OutputConflictError: `out` has another file with the name of a model file.
        RecipeError: The recipe is invalid, or conflicts with another argument.
    """
    output_directory = Path(out)
    check_no_existing_model(output_directory)
    check_outputs(output_directory, OWNER, MODEL_FILES)
    pretrained_model = None
    if start_from:
        if size:
            raise RecipeError("--size does not apply with --from: a model keeps its own")
        directory = resolve_model_directory(None if start_from == "default" else start_from)
        pretrained_model = PretrainedModel.from_directory(directory)
    if pretrained_model and recipe == "default":
        base_recipe = pretrained_model.get_fine_tuning_recipe()
    else:
        base_recipe = load_recipe(str(recipe))
    if base_recipe.distillation and pretrained_model:
        raise RecipeError("--from does not apply to distillation")
    if base_recipe.classifier.initial_maps and not pretrained_model:
        raise RecipeError(f"recipe {recipe} continues a trained model: name it with --from")
    if base_recipe.distillation and epochs:
        raise RecipeError("--epochs does not apply to distillation: set its steps in a recipe file")
    settings = scale_recipe(base_recipe, epochs, size)

    work_directory = Path(work) if work else output_directory / WORK_DIRECTORY
    sheet_path = claim_contact_sheet(work_directory)
    data = load_validated_dataset(dataset, sheet_path, progress)
    if not pretrained_model:
        settings = adapt_recipe_to_lesions(settings, data.lesions)
    elif pretrained_model.spec.classes != data.classes:
        raise DatasetError(
            f"{dataset}: the classes must be those of the model {pretrained_model.directory}, "
            f"{', '.join(pretrained_model.spec.classes)}; got {', '.join(data.classes)}"
        )
    with create_training_context(work_directory, devices, nodes, progress) as context:
        export_directory = get_export_directory(work_directory, output_directory)
        spec = _train_networks(data, settings, pretrained_model, context, export_directory)
        if spec is None:
            return None
        provenance = describe_training(data, settings, pretrained_model)
        write_spec(export_directory, spec.model_copy(update={"training": provenance}))
        spec = _calibrate_on_val(Model(export_directory), data, settings, progress)
        samples = [sample for sample in data.samples if sample.split in DEVELOPMENT_SPLITS]
        with claim_outputs(output_directory, OWNER, MODEL_FILES):
            save_model(
                output_directory,
                spec,
                source_directory=export_directory,
                image_paths=(sample.path for sample in samples),
                inherited_hashes=(
                    read_training_hashes(pretrained_model.directory) if pretrained_model else ()
                ),
            )
    if not work:
        delete_work_directory(work_directory)
    if spec.classes == CATEGORIES and Lesion.NV not in spec.lesions:
        logger.warning(
            "%s cannot screen: its lesions must include 'nv'; got %s",
            output_directory,
            ", ".join(spec.lesions),
        )
    return spec


def describe_training(
    dataset: Dataset, recipe: Recipe, pretrained_model: PretrainedModel | None
) -> dict[str, Any]:
    """Return the `training` entry of `model.json`."""
    samples = [sample for sample in dataset.samples if recipe.includes_sample(sample)]
    return {
        "dataset": dataset.root.resolve().name,
        "labels_sha256": compute_sha256(dataset.table_path),
        "photographs": {
            split: dict(
                Counter(sample.source or "all" for sample in samples if sample.split == split)
            )
            for split in DEVELOPMENT_SPLITS
        },
        "from_weights": pretrained_model and pretrained_model.weights_hash,
        "recipe": recipe.model_dump(mode="json"),
        "versions": {name: version(name) for name in ("pdrscan", "torch", "timm")},
    }


def _train_networks(
    dataset: Dataset,
    recipe: Recipe,
    pretrained_model: PretrainedModel | None,
    context: TrainingContext,
    export_directory: Path,
) -> ModelSpec | None:
    """Train and export the networks. Every process but the first returns None."""
    if recipe.distillation:
        return distill_model(dataset, recipe, recipe.distillation, context, export_directory)
    pipeline = TrainingPipeline(dataset, recipe, context, pretrained_model)
    classifier = pipeline.prune_classifier(pipeline.train_classifier())
    segmenter = pipeline.prune_segmenter()
    context.fabric.barrier()  # No process reads the work directory after this.
    if not context.fabric.is_global_zero:
        return None
    return pipeline.export_model(segmenter, classifier, export_directory)


def _calibrate_on_val(
    model: Model, dataset: Dataset, recipe: Recipe, progress: ProgressReporter
) -> ModelSpec:
    """Return the calibrated spec, with its validation metrics if it has the screening classes."""
    samples = dataset.get_split(Split.VAL)
    spec, collected = model.spec, collect_calibration_samples(model, dataset, samples, progress)
    if recipe.fusion and spec.classes == CATEGORIES:
        spec, collected = fit_fusions(spec, collected)
    model.spec = spec = fit_spec(spec, collected, recipe.sensitivity or DEFAULT_SENSITIVITY)
    if spec.classes != CATEGORIES:
        return spec
    summary = asdict(
        summarize_evaluation(evaluate_samples(model, dataset, samples, progress), spec)
    )
    val_metrics = {section: summary[section] for section in ("pdr", "flags", "lesions")}
    return spec.model_copy(update={"metrics": {"val": val_metrics}})
