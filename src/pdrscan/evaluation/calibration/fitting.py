"""Fitting a model's probability calibration, thresholds and postprocessing to labelled images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtrc

from pdrscan.core.arrays import BoolArray, FloatArray
from pdrscan.core.labels import CATEGORIES, GRADES, IS_PDR, REFERABLE_GRADES, Category
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.masks import load_target_mask
from pdrscan.evaluation.calibration.postprocessing import (
    score_postprocessing_grid,
    select_postprocessing,
)
from pdrscan.evaluation.scoring import list_reference_lesions
from pdrscan.imaging.geometry import load_fundus_crop
from pdrscan.model.prediction import (
    REFERABLE_CLASSES,
    Prediction,
    apply_calibration,
    recalibrate_prediction,
)
from pdrscan.model.runtime import Model
from pdrscan.model.spec import Calibration, ModelSpec, PostprocessingSettings, Thresholds
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.progress import ProgressReporter

logger = logging.getLogger(__name__)

DEFAULT_SENSITIVITY = 0.95
ACTIVE_NV_SENSITIVITY = 0.9
REFERABLE_SENSITIVITY, SEVERE_NPDR_SENSITIVITY = 0.85, 0.95
PRESCREEN_MARGINS = {"2": 0.99, "3": 0.8, "4": 0.8}  # by grade
MAX_PRESCREEN_THRESHOLD = 0.6
CONFIDENCE = 0.8  # that a threshold reaches its sensitivity on new patients
MAX_FITTED_THRESHOLD = 0.5
THRESHOLD_RESOLUTION = 1e5  # a threshold is rounded down to a multiple of its reciprocal
GRADABLE_ACCEPTANCE_RATE = 0.96
UNGRADABLE_THRESHOLD_RANGE = (0.2, 0.5)
IN_RANGE_ACCEPTANCE_RATE = 0.996
OUT_OF_RANGE_THRESHOLD_RANGE = (0.15, 0.5)
MIN_PATIENT_COUNT = 10  # per label
PRIOR_STRENGTH = 0.5  # L2 penalty, in images: keeps a rare class near its initial calibration
PARAMETER_BOUNDS = (-8, 8)  # of the log temperature and of each offset


@dataclass(frozen=True, kw_only=True)
class CalibrationSample:
    """What calibration needs of one labelled image."""

    sample: Sample
    prediction: Prediction  # without `probability_maps`, to bound memory
    prescreener_prediction: Prediction | None
    postprocessing_scores: dict[str, FloatArray]  # per lesion that has a reference mask


def calibrate_model(
    model: Model,
    dataset: Dataset,
    samples: Sequence[Sample],
    sensitivity: float,
    progress: ProgressReporter,
) -> ModelSpec:
    """Run `collect_calibration_samples` and `fit_spec`."""
    collected = collect_calibration_samples(model, dataset, samples, progress)
    return fit_spec(model.spec, collected, sensitivity)


def collect_calibration_samples(
    model: Model, dataset: Dataset, samples: Sequence[Sample], progress: ProgressReporter
) -> list[CalibrationSample]:
    """Run `model` on each of `samples` that is not wide-field.

    Raises:
        ImageReadError: An image cannot be read.
    """
    samples = [sample for sample in samples if not sample.is_wide_field]
    collected = map_in_threads(partial(_collect_sample, model, dataset), samples)
    return list(progress(collected, "Calibrating", len(samples)))


def fit_spec(
    spec: ModelSpec, collected: Sequence[CalibrationSample], sensitivity: float
) -> ModelSpec:
    """Return `spec` with fitted settings. A setting with too few examples keeps its value.

    Args:
        spec: The settings of the model that produced `collected`.
        collected: The result of `collect_calibration_samples`.
        sensitivity: The target of the `pdr` threshold, in (0, 1].
    """
    postprocessing = {
        lesion: select_postprocessing(
            [
                item.postprocessing_scores[lesion]
                for item in collected
                if lesion in item.postprocessing_scores
            ],
            spec.postprocessing.get(lesion, PostprocessingSettings()),
        )
        for lesion in spec.lesions
    }
    spec = spec.model_copy(update={"postprocessing": postprocessing})
    samples = [item.sample for item in collected]
    is_screening_model = spec.classes == CATEGORIES
    if is_screening_model and not has_enough_calibration_samples(samples):
        logger.warning(
            "Val has under %d patients with or without PDR: not calibrated", MIN_PATIENT_COUNT
        )
        return spec
    candidate_classes = np.array([sample.get_candidate_classes(spec.classes) for sample in samples])
    calibration = fit_calibration(
        _stack_class_logits(collected), candidate_classes, spec.classes, spec.calibration
    )
    spec = spec.model_copy(update={"calibration": calibration})
    if not is_screening_model:
        return spec
    spec = spec.model_copy(update={"thresholds": _fit_thresholds(spec, collected, sensitivity)})
    return _fit_prescreen_threshold(_fit_referable(spec, collected), collected)


def compute_pdr_scores(spec: ModelSpec, collected: Sequence[CalibrationSample]) -> FloatArray:
    """Return the `p_pdr` that a model with `spec` gives each of `collected`, shape (n,)."""
    return np.asarray(_compute_class_probabilities(spec, collected) @ IS_PDR)


def count_labelled_patients(samples: Sequence[Sample], *, has_pdr: bool) -> int:
    """Return the number of distinct patients with a standard-field image of that label."""
    return len(
        {
            sample.patient
            for sample in samples
            if sample.has_pdr is has_pdr and not sample.is_wide_field
        }
    )


def has_enough_calibration_samples(samples: Sequence[Sample]) -> bool:
    """Return whether `MIN_PATIENT_COUNT` patients have PDR, and as many do not."""
    return all(
        count_labelled_patients(samples, has_pdr=has_pdr) >= MIN_PATIENT_COUNT
        for has_pdr in (True, False)
    )


def fit_calibration(
    logits: FloatArray, candidate_classes: BoolArray, classes: tuple[str, ...], initial: Calibration
) -> Calibration:
    """Fit a temperature and class offsets by maximum likelihood, from possibly partial labels.

    Args:
        logits: Uncalibrated, shape (n, classes).
        candidate_classes: The classes that each image's labels allow, shape (n, classes).
        classes: The class names.
        initial: The starting point, and the center of the L2 penalty.
    """
    initial_offsets = [initial.offsets.get(name, 0.0) for name in classes]
    initial_parameters = np.array([np.log(initial.temperature), *initial_offsets])

    def build_calibration(parameters: FloatArray) -> Calibration:
        offsets = dict(zip(classes, parameters[1:].tolist(), strict=True))
        return Calibration(temperature=float(np.exp(parameters[0])), offsets=offsets)

    def compute_loss(parameters: FloatArray) -> float:
        probabilities = apply_calibration(logits, classes, build_calibration(parameters))
        likelihoods = (probabilities * candidate_classes).sum(axis=1)
        penalty = PRIOR_STRENGTH * np.square(parameters - initial_parameters).sum()
        return float(penalty - np.log(likelihoods + 1e-12).sum())

    bounds = [PARAMETER_BOUNDS] * len(initial_parameters)
    return build_calibration(minimize(compute_loss, initial_parameters, bounds=bounds).x.round(4))


def find_sensitivity_threshold(
    positive_scores: FloatArray, sensitivity: float, patient_count: int | None = None
) -> float:
    """Return the highest threshold that reaches `sensitivity` with `CONFIDENCE`.

    Args:
        positive_scores: The scores of the positive images, shape (n,).
        sensitivity: Target in (0, 1].
        patient_count: Distinct patients among those images, which is the sample size of the
            tolerance bound. Default: n.
    """
    patient_count = patient_count or len(positive_scores)
    tolerated_misses = max(0, _compute_tolerance_rank(patient_count, sensitivity) - 1)
    index = tolerated_misses * len(positive_scores) // patient_count
    score = np.sort(positive_scores)[index]
    return float(np.floor(score * THRESHOLD_RESOLUTION) / THRESHOLD_RESOLUTION)


def _compute_tolerance_rank(sample_size: int, sensitivity: float) -> int:
    """Return the highest k whose k-th lowest score is a tolerance bound; 0 if there is none."""
    survival = bdtrc(np.arange(sample_size), sample_size, 1 - sensitivity)
    return int((survival >= CONFIDENCE).sum())


def _fit_thresholds(
    spec: ModelSpec, collected: Sequence[CalibrationSample], sensitivity: float
) -> Thresholds:
    samples = [item.sample for item in collected]
    patients = np.array([sample.patient for sample in samples])
    class_probabilities = _compute_class_probabilities(spec, collected)
    targets = {  # threshold name: scores, is_positive, sensitivity
        "pdr": (
            compute_pdr_scores(spec, collected),
            np.array([sample.has_pdr is True for sample in samples]),
            sensitivity,
        ),
        "active_nv": (
            class_probabilities[:, CATEGORIES.index(Category.ACTIVE_NV)],
            np.array([sample.category == Category.ACTIVE_NV for sample in samples]),
            ACTIVE_NV_SENSITIVITY,
        ),
    }
    thresholds = {}
    for name, (scores, is_positive, target) in targets.items():
        patient_count = len(set(patients[is_positive]))
        if patient_count < MIN_PATIENT_COUNT:
            logger.warning("Only %d %s patients: that threshold is unchanged", patient_count, name)
            continue
        threshold = find_sensitivity_threshold(scores[is_positive], target, patient_count)
        if name == "pdr" and not _compute_tolerance_rank(patient_count, target):
            logger.warning(
                "%d PDR patients are too few to assure a sensitivity of %s, "
                "so the threshold is not raised",
                patient_count,
                target,
            )
            threshold = min(threshold, spec.thresholds.pdr)
        thresholds[name] = min(MAX_FITTED_THRESHOLD, threshold)
    gradable = [item for item in collected if item.sample.is_gradable]
    if len({item.sample.patient for item in gradable}) >= MIN_PATIENT_COUNT:
        thresholds["ungradable"] = _find_acceptance_threshold(
            [item.prediction.p_ungradable for item in gradable],
            GRADABLE_ACCEPTANCE_RATE,
            UNGRADABLE_THRESHOLD_RANGE,
        )
    if len(gradable) * (1 - IN_RANGE_ACCEPTANCE_RATE) >= 1:
        thresholds["out_of_range"] = _find_acceptance_threshold(
            [item.prediction.p_out_of_range for item in gradable],
            IN_RANGE_ACCEPTANCE_RATE,
            OUT_OF_RANGE_THRESHOLD_RANGE,
        )
    return spec.thresholds.model_copy(update=thresholds)


def _find_acceptance_threshold(
    scores: Sequence[float], acceptance_rate: float, bounds: tuple[float, float]
) -> float:
    return round(float(np.quantile(scores, acceptance_rate).clip(*bounds)), 4)


def _fit_referable(spec: ModelSpec, collected: Sequence[CalibrationSample]) -> ModelSpec:
    """Calibrate `p_referable` on the graded, gradable images, and set its threshold."""
    graded = [
        item
        for item in collected
        if item.sample.grade
        and item.sample.is_gradable is not False
        and item.prediction.referable_logits is not None
    ]
    patients = np.array([item.sample.patient for item in graded])
    grades = np.array([item.sample.grade for item in graded])
    is_referable = np.isin(grades, REFERABLE_GRADES)
    if (
        min(len(set(patients[group])) for group in (is_referable, ~is_referable))
        < MIN_PATIENT_COUNT
    ):
        return spec
    calibration = fit_calibration(
        np.array([item.prediction.referable_logits for item in graded]),
        np.column_stack([~is_referable, is_referable]),
        REFERABLE_CLASSES,
        spec.referable_calibration,
    )
    spec = spec.model_copy(update={"referable_calibration": calibration})
    scores = np.array(
        [recalibrate_prediction(item.prediction, spec).p_referable for item in graded]
    )
    targets = (is_referable, REFERABLE_SENSITIVITY), (grades == "3", SEVERE_NPDR_SENSITIVITY)
    thresholds = [
        find_sensitivity_threshold(scores[is_positive], sensitivity, patient_count)
        for is_positive, sensitivity in targets
        if (patient_count := len(set(patients[is_positive]))) >= MIN_PATIENT_COUNT
    ]
    return _set_threshold(spec, referable=min(MAX_FITTED_THRESHOLD, *thresholds))


def _fit_prescreen_threshold(spec: ModelSpec, collected: Sequence[CalibrationSample]) -> ModelSpec:
    """Let the prescreener decide only below every referable eye that the full model catches.

    A threshold that is already set is never raised, since it came from a larger sample.
    """

    def compute_ratio(prediction: Prediction) -> float:
        return recalibrate_prediction(prediction, spec).compute_threshold_ratio(spec.thresholds)

    bounds = [
        PRESCREEN_MARGINS[grade] * compute_ratio(item.prescreener_prediction)
        for item in collected
        if (grade := GRADES[-1] if item.sample.has_pdr else item.sample.grade) in PRESCREEN_MARGINS
        and item.prescreener_prediction
        and compute_ratio(item.prediction) >= 1
    ]
    if len(bounds) < MIN_PATIENT_COUNT:
        return spec
    upper_bound = spec.thresholds.prescreen or MAX_PRESCREEN_THRESHOLD
    return _set_threshold(spec, prescreen=round(min(upper_bound, *bounds), 4))


def _set_threshold(spec: ModelSpec, **thresholds: float) -> ModelSpec:
    return spec.model_copy(update={"thresholds": spec.thresholds.model_copy(update=thresholds)})


def _stack_class_logits(collected: Sequence[CalibrationSample]) -> FloatArray:
    return np.array([item.prediction.class_logits for item in collected])


def _compute_class_probabilities(
    spec: ModelSpec, collected: Sequence[CalibrationSample]
) -> FloatArray:
    return apply_calibration(_stack_class_logits(collected), spec.classes, spec.calibration)


def _collect_sample(model: Model, dataset: Dataset, sample: Sample) -> CalibrationSample:
    crop = load_fundus_crop(sample.path, model.spec.frame_size)
    prescreener_prediction, prediction = model.predict_each_stage(crop)
    postprocessing_scores = {
        lesion: score_postprocessing_grid(
            prediction.probability_maps.get(lesion),
            crop.fov_mask,
            load_target_mask(dataset, sample, lesion, crop),
        )
        for lesion in list_reference_lesions(dataset, sample, model.spec.lesions)
    }
    return CalibrationSample(
        sample=sample,
        prediction=replace(prediction, probability_maps={}),
        prescreener_prediction=prescreener_prediction,
        postprocessing_scores=postprocessing_scores,
    )
