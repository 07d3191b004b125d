"""Refitting a model's probabilities and thresholds to a site, without training."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pdrscan.core.errors import DatasetError, PdrscanError
from pdrscan.core.labels import ImageType, Split
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.evaluation.calibration.fitting import (
    DEFAULT_SENSITIVITY,
    MIN_PATIENT_COUNT,
    CalibrationSample,
    collect_calibration_samples,
    compute_pdr_scores,
    count_labelled_patients,
    fit_spec,
    has_enough_calibration_samples,
)
from pdrscan.evaluation.operating_points import BinaryScores
from pdrscan.evaluation.scoring import evaluate_samples
from pdrscan.evaluation.selection import SampleSelector
from pdrscan.evaluation.summary import collect_pdr_scores
from pdrscan.imaging.io.reader import read_metadata
from pdrscan.model.directory import load_screening_model, save_model
from pdrscan.model.runtime import Model
from pdrscan.model.spec import SPEC_FILE, TRAINING_HASHES_FILE, ModelSpec, check_no_existing_model
from pdrscan.model.training_hashes import read_training_hashes
from pdrscan.utils.filesystem import PathLike
from pdrscan.utils.ownership import check_outputs, claim_outputs
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.workflows.evaluate import DataFrame, open_labelled_dataset

MIN_AUC = 0.75
CHANCE_AUC = 0.5


def calibrate(
    dataset: PathLike | DataFrame | None,
    out: PathLike,
    *,
    model: PathLike | None = None,
    sensitivity: float | None = None,
    threshold: float | None = None,
    split: str | None = None,
    progress: ProgressReporter = disable_progress,
) -> ModelSpec:
    """Write a copy of a model with settings fitted to a site, or with a chosen threshold.

    Args:
        dataset: As for `evaluate`. May be None if `threshold` is given.
        out: The new model directory.
        model: A model directory, or None for the default model.
        sensitivity: The target of the fitted `pdr` threshold, in (0, 1]. Default: 0.95.
        threshold: A `pdr` threshold in (0, 1) to store. Nothing is fitted then, so that `p_pdr`
            keeps the scale of the threshold table of `evaluate`.
        split: The rows to fit on. Default: val, with train if val is too small. With `threshold`,
            the rows to measure on, as for `evaluate`.
        progress: Reports each finished image.

    Returns:
        The new model's settings. Given a data set, `training["calibrated_on"]` holds the
        sensitivity and specificity `before` and `after`.

    Raises:
        PdrscanError: An argument is invalid, too few patients are unseen, the model ranks the
            labels near chance or backwards, or a file in `out` would be overwritten.
    """
    if threshold is not None and sensitivity is not None:
        raise PdrscanError("give either sensitivity or threshold, not both")
    if threshold is not None and not 0 < threshold < 1:
        raise PdrscanError(f"threshold must be above 0 and below 1; got {threshold}")
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise PdrscanError(f"sensitivity must be above 0 and at most 1; got {sensitivity}")
    loaded_model, output_directory = load_screening_model(model), Path(out)
    output_files = (*loaded_model.spec.checksums, TRAINING_HASHES_FILE, SPEC_FILE)
    check_no_existing_model(output_directory)
    check_outputs(output_directory, "model", output_files)
    training_hashes = read_training_hashes(loaded_model.directory)
    selector = None
    if dataset is not None:
        selector = SampleSelector(open_labelled_dataset(dataset), training_hashes)

    samples: list[Sample] = []
    if threshold is not None:
        spec, provenance = _apply_threshold(loaded_model, threshold, selector, split, progress)
    elif selector:
        samples = _select_samples(selector, split)
        spec, provenance = _fit_settings(
            loaded_model, selector.dataset, samples, sensitivity or DEFAULT_SENSITIVITY, progress
        )
    else:
        raise PdrscanError("calibrate needs a data set or a threshold")
    spec = spec.model_copy(
        update={"training": spec.training | {"calibrated_on": provenance}, "metrics": {}}
    )
    with claim_outputs(output_directory, "model", output_files):
        save_model(
            output_directory,
            spec,
            source_directory=loaded_model.directory,
            image_paths=(sample.path for sample in samples),
            inherited_hashes=training_hashes,
        )
    return spec


def _select_samples(selector: SampleSelector, split: str | None) -> list[Sample]:
    """Return distinct standard-field images of patients whom the model has not seen."""
    dataset = selector.dataset

    def filter_samples(samples: Sequence[Sample]) -> list[Sample]:
        return [
            sample
            for sample in selector.exclude_duplicates(selector.exclude_seen_patients(samples))
            if not sample.is_wide_field
            and read_metadata(sample.path).image_type != ImageType.WIDE_FIELD
        ]

    rows = selector.select_for_evaluation(split).samples if split else dataset.get_split(Split.VAL)
    samples = filter_samples(rows)
    if not split and not has_enough_calibration_samples(samples):
        rows += dataset.get_split(Split.TRAIN)
        samples = filter_samples(rows)
    if not has_enough_calibration_samples(samples):
        raise DatasetError(
            f"{dataset.table_path}: calibration needs {MIN_PATIENT_COUNT} patients with PDR and "
            f"{MIN_PATIENT_COUNT} without; got {count_labelled_patients(samples, has_pdr=True)} "
            f"and {count_labelled_patients(samples, has_pdr=False)} in {len(rows)} rows of split "
            f"{split or 'val and train'}. Not counted: {len(rows) - len(samples)} rows that are "
            "duplicates, wide-field, or of patients whom the model has seen"
        )
    return samples


def _fit_settings(
    model: Model,
    dataset: Dataset,
    samples: Sequence[Sample],
    sensitivity: float,
    progress: ProgressReporter,
) -> tuple[ModelSpec, dict[str, Any]]:
    collected = collect_calibration_samples(model, dataset, samples, progress)
    labelled = [item for item in collected if item.sample.has_pdr is not None]
    scores_before = _collect_scores(labelled)
    _check_ranking(dataset, scores_before)
    spec = fit_spec(model.spec, collected, sensitivity)
    scores_after = replace(scores_before, scores=compute_pdr_scores(spec, labelled))
    return spec, _describe_samples(dataset, samples) | {
        "sensitivity": sensitivity,
        "before": _measure_threshold(scores_before, model.spec.thresholds.pdr),
        "after": _measure_threshold(scores_after, spec.thresholds.pdr),
    }


def _apply_threshold(
    model: Model,
    threshold: float,
    selector: SampleSelector | None,
    split: str | None,
    progress: ProgressReporter,
) -> tuple[ModelSpec, dict[str, Any]]:
    thresholds = model.spec.thresholds.model_copy(update={"pdr": threshold})
    spec = model.spec.model_copy(update={"thresholds": thresholds})
    provenance: dict[str, Any] = {"threshold": threshold}
    if selector:
        samples = selector.select_for_evaluation(split).samples
        scores = collect_pdr_scores(evaluate_samples(model, selector.dataset, samples, progress))
        provenance |= _describe_samples(selector.dataset, samples) | {
            "before": _measure_threshold(scores, model.spec.thresholds.pdr),
            "after": _measure_threshold(scores, threshold),
        }
    return spec, provenance


def _collect_scores(labelled: Sequence[CalibrationSample]) -> BinaryScores:
    return BinaryScores.from_rows(
        [
            (bool(item.sample.has_pdr), item.prediction.p_pdr, item.sample.patient)
            for item in labelled
        ]
    )


def _check_ranking(dataset: Dataset, scores: BinaryScores) -> None:
    auc = scores.estimate_auc()
    assert auc
    if auc.value < MIN_AUC or auc.low <= CHANCE_AUC:
        cause = (
            "backwards: check whether the labels are swapped"
            if auc.high < CHANCE_AUC
            else "near chance: check that each label belongs to its image, or train on this camera"
        )
        raise DatasetError(
            f"{dataset.table_path}: calibration needs a PDR AUC of at least {MIN_AUC}, with an "
            f"interval above {CHANCE_AUC}; got {auc}. The model ranks these labels {cause}"
        )


def _describe_samples(dataset: Dataset, samples: Sequence[Sample]) -> dict[str, Any]:
    return {
        "dataset": dataset.root.resolve().name,
        "splits": sorted({sample.split for sample in samples}),
        "photographs": len(samples),
        "patients": len({sample.patient for sample in samples}),
    }


def _measure_threshold(scores: BinaryScores, threshold: float) -> dict[str, Any]:
    estimates = {
        "sensitivity": scores.estimate_sensitivity(threshold),
        "specificity": scores.estimate_specificity(threshold),
    }
    return {"threshold": threshold} | {
        name: asdict(estimate) for name, estimate in estimates.items() if estimate
    }
