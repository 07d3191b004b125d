"""The paper's experiment: classifiers with and without the segmenter's map, in several trials."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pdrscan.core.errors import DatasetError, RecipeError
from pdrscan.core.labels import Split
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.subset import select_balanced_subset
from pdrscan.experiments.arms import ARM_DESCRIPTIONS, Arm, build_arm_recipe, parse_arms
from pdrscan.experiments.cohort import select_paper_cohort
from pdrscan.experiments.results import StudyResults
from pdrscan.reports.study import STUDY_FILES, is_study_directory, write_study
from pdrscan.training.recipe import (
    Recipe,
    adapt_recipe_to_lesions,
    load_recipe,
    override_recipe,
    scale_recipe,
)
from pdrscan.training.work_directory import (
    CONTACT_SHEET_FILE,
    delete_crop_cache,
    has_training_state,
)
from pdrscan.utils.filesystem import PathLike
from pdrscan.utils.optional_dependencies import require_extra
from pdrscan.utils.ownership import check_outputs, claim_outputs, record_outputs
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.workflows.check import load_validated_dataset

with require_extra("train"):
    from pdrscan.experiments.scoring import collect_segmenter_results, score_trial
    from pdrscan.training.context import TrainingContext, create_training_context
    from pdrscan.training.pipeline import TrainingPipeline

OWNER = "study"
WORK_DIRECTORY = "work"


def study(
    dataset: PathLike,
    out: PathLike,
    *,
    recipe: PathLike = "default",
    arms: Sequence[str] = (),
    trials: int | None = None,
    epochs: int | None = None,
    size: int | None = None,
    limit: int | None = None,
    paper_cohort: str | None = None,
    seed: int | None = None,
    work: PathLike | None = None,
    devices: int | None = None,
    nodes: int = 1,
    progress: ProgressReporter = disable_progress,
) -> dict[str, Any] | None:
    """Test whether the segmenter's map helps the classifier, as `pdrscan study` does.

    Args:
        dataset: A data set directory.
        out: Receives `study.json`, `predictions.csv`, `report.html` and `data-check.html`.
        recipe: A built-in recipe's name, or a TOML file.
        arms: Arms to run beside `baseline` and `assisted`.
        trials: Classifiers per arm. None keeps the recipe's value, here and in the next two.
        epochs: Epochs of each network.
        size: The side of the fundus crop, in px.
        limit: Use a class-balanced subset of about this many images.
        paper_cohort: Use a cohort like the paper's Table 1, taken from this source first.
        seed: Replaces the recipe's seed.
        work: A directory that keeps crops and checkpoints. The default is `out/work`.
        devices: GPUs or CPU processes per node. None means every GPU.
        nodes: The number of machines.
        progress: Reports the progress of each step.

    Returns:
        The content of `study.json`; None in every process but the first.

    Raises:
        DatasetError: The data set is invalid, or has no test image with a category.
        OutputConflictError: `out` has a file of one of those names that no study wrote.
        RecipeError: The recipe or an arm is invalid.
    """
    output_directory, base_recipe = Path(out), load_recipe(str(recipe))
    if base_recipe.distillation:
        raise RecipeError(f"recipe {recipe}: a study does not support the distillation table")
    options = {"trials": trials, "seed": seed}
    overrides = {name: value for name, value in options.items() if value is not None}
    study_recipe = override_recipe(scale_recipe(base_recipe, epochs, size), overrides)
    study_arms = parse_arms(arms)

    work_directory = Path(work) if work else output_directory / WORK_DIRECTORY
    # Release 0.1.0 did not record its files. An interrupted study of it has only the sheet.
    adopt = is_study_directory(output_directory)
    adopt_sheet = adopt or has_training_state(output_directory / WORK_DIRECTORY)
    check_outputs(output_directory, OWNER, STUDY_FILES, adopt=adopt)
    record_outputs(output_directory, OWNER, [CONTACT_SHEET_FILE], adopt=adopt_sheet)
    cohort = load_validated_dataset(
        dataset,
        output_directory / CONTACT_SHEET_FILE,
        progress,
        select=lambda opened: _select_study_samples(opened, study_recipe, paper_cohort, limit),
    )
    study_recipe = adapt_recipe_to_lesions(study_recipe, cohort.lesions)
    arm_recipes = {arm: build_arm_recipe(arm, study_recipe, cohort.lesions) for arm in study_arms}

    with create_training_context(work_directory, devices, nodes, progress) as context:
        if not (results := _run_trials(cohort, arm_recipes, context)):
            return None
        if not work:
            # The checkpoints stay, for more arms or trials.
            delete_crop_cache(work_directory)

    deviations = _list_recipe_overrides(base_recipe, study_recipe)
    if limit:
        deviations.append(f"a class-balanced subset of {len(cohort.samples)} images")
    description = {
        "dataset": str(dataset),
        "paper_cohort": paper_cohort,
        "recipe_name": str(recipe),
        "recipe": study_recipe.model_dump(mode="json"),
        "shrunk": deviations,
        "arm_meanings": {arm: ARM_DESCRIPTIONS[arm] for arm in study_arms},
    }
    with claim_outputs(output_directory, OWNER, STUDY_FILES, adopt=adopt):
        return write_study(output_directory, results, description)


def _run_trials(
    cohort: Dataset, arm_recipes: dict[Arm, Recipe], context: TrainingContext
) -> StudyResults | None:
    """Train in every process, then score in the first one, so that none waits for it."""
    pipelines = {
        arm: TrainingPipeline(cohort, recipe, context) for arm, recipe in arm_recipes.items()
    }
    classifiers = {
        arm: [
            pipeline.train_classifier(f"{arm} classifier, trial {trial + 1}", trial)
            for trial in range(pipeline.recipe.trials)
        ]
        for arm, pipeline in pipelines.items()
    }
    context.fabric.barrier()  # No process reads the crop cache after this.
    if not context.fabric.is_global_zero:
        return None
    trials = {
        arm: [score_trial(pipeline, classifier) for classifier in classifiers[arm]]
        for arm, pipeline in pipelines.items()
    }
    return StudyResults(
        dataset=cohort,
        test_samples=cohort.get_split(Split.TEST),
        probabilities={arm: [trial.probabilities for trial in trials[arm]] for arm in trials},
        segmenter=collect_segmenter_results(pipelines[Arm.ASSISTED], trials[Arm.ASSISTED][0]),
    )


def _select_study_samples(
    dataset: Dataset, recipe: Recipe, cohort_source: str | None, limit: int | None
) -> Dataset:
    samples = filter(recipe.includes_sample, dataset.samples)
    dataset = replace(
        dataset, samples=tuple(sample for sample in samples if not sample.is_wide_field)
    )
    if cohort_source:
        dataset = select_paper_cohort(dataset, cohort_source)
    if not any(sample.category for sample in dataset.get_split(Split.TEST)):
        raise DatasetError(f"{dataset.table_path}: a study needs test rows with a category")
    return select_balanced_subset(dataset, limit) if limit else dataset


def _list_recipe_overrides(base_recipe: Recipe, recipe: Recipe) -> list[str]:
    settings = {
        "frame size": (recipe.frame_size, base_recipe.frame_size),
        "segmenter epochs": (recipe.segmenter.epochs, base_recipe.segmenter.epochs),
        "classifier epochs": (recipe.classifier.epochs, base_recipe.classifier.epochs),
        "trials": (recipe.trials, base_recipe.trials),
    }
    return [
        f"{name} {value} in place of {base_value}"
        for name, (value, base_value) in settings.items()
        if value != base_value
    ]
