"""From a data set to exported networks, for a recipe with a `distillation` table."""

from pathlib import Path

import timm

from pdrscan.core.errors import DatasetError, RecipeError
from pdrscan.core.labels import CATEGORIES, Lesion, Split
from pdrscan.datasets.dataset import LABELS_FILE, Dataset
from pdrscan.model.spec import ModelSpec
from pdrscan.training.context import TrainingContext
from pdrscan.training.data.class_targets import ALL_HEADS
from pdrscan.training.distillation.crop_records import plan_crops
from pdrscan.training.distillation.crop_store import load_crop_store
from pdrscan.training.distillation.trainer import Distiller
from pdrscan.training.export import export_networks
from pdrscan.training.recipe import DistillationSettings, Recipe
from pdrscan.utils.hashing import compute_key, compute_sha256


def distill_model(
    dataset: Dataset,
    recipe: Recipe,
    settings: DistillationSettings,
    context: TrainingContext,
    model_directory: Path,
) -> ModelSpec:
    """Train the teacher and the student on the training split, and export the student.

    Args:
        dataset: Needs the paper's four classes, ICDR grades and masks of new vessels.
        recipe: Gives the student's networks and sizes.
        settings: The recipe's `distillation` table.
        context: Must have one device.
        model_directory: Receives the network files.

    Returns:
        The model's description, with no threshold fitted yet.

    Raises:
        DatasetError: `dataset` lacks those labels.
        RecipeError: The recipe or the device count does not suit distillation.
    """
    samples = [
        sample
        for sample in dataset.samples
        if sample.split != Split.TEST and recipe.includes_sample(sample)
    ]
    has_grades = any(sample.grade and sample.split == Split.TRAIN for sample in samples)
    if dataset.classes != CATEGORIES or Lesion.NV not in dataset.lesions or not has_grades:
        raise DatasetError(
            f"{dataset.root}: distillation needs the classes {', '.join(CATEGORIES)}, "
            f"a grade column and masks/{Lesion.NV}"
        )
    _check_recipe(recipe, settings, context.fabric.world_size)
    lesions = tuple(name for name in recipe.segmenter.outputs if _has_labels(dataset, name))
    store = load_crop_store(
        plan_crops(samples, recipe.seed),
        dataset,
        heads=ALL_HEADS,
        lesions=lesions,
        size=recipe.frame_size,
        seed=recipe.seed,
        device=context.fabric.device,
        progress=context.progress,
    )
    data_key = compute_sha256(dataset.root / LABELS_FILE), int(store.masks.sum())
    key = compute_key(recipe.model_dump(), data_key)
    work_directory = context.directory / f"distillation-{key}"
    distiller = Distiller(store, recipe, settings, work_directory, context.progress)
    distiller.train_teacher()
    distiller.train_student()
    student, map_names = distiller.student, distiller.classifier_maps
    return ModelSpec(
        heads=ALL_HEADS,
        lesions=tuple(name for name in recipe.segmenter.lesions if name in lesions),
        segmenter_outputs=distiller.segmenter_outputs,
        classifier_maps=map_names,
        preprocessing=recipe.preprocessing,
        frame_size=recipe.frame_size,
        classifier_size=recipe.classifier.size,
        checksums=export_networks(
            student.segmenter,
            student.classifier,
            len(map_names),
            recipe,
            model_directory,
            student.prescreener,
        ),
    )


def _has_labels(dataset: Dataset, lesion: str) -> bool:
    has_disc_centers = any(sample.disc_center for sample in dataset.samples)
    return lesion in dataset.lesions or (lesion == Lesion.DISC and has_disc_centers)


def _check_recipe(recipe: Recipe, settings: DistillationSettings, device_count: int) -> None:
    if device_count > 1:
        raise RecipeError(f"distillation runs on one device, not {device_count}: use --devices 1")
    if recipe.preprocessing != "evened" or recipe.segmenter.lesions[0] != Lesion.NV:
        raise RecipeError("distillation needs preprocessing 'evened' and 'nv' as the first lesion")
    stages = recipe.segmenter.network, recipe.classifier.network
    for network in (*stages, settings.teacher_network, settings.prescreener_network):
        if not timm.is_model(network):
            raise RecipeError(f"distillation needs timm networks, and '{network}' is not one")
