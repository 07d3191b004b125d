"""All metrics of one group of evaluated images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pdrscan.core.labels import CATEGORIES, GRADES, PDR_CATEGORIES, REFERABLE_GRADES, Category
from pdrscan.core.result import Flag
from pdrscan.evaluation import metrics
from pdrscan.evaluation.bootstrap import Estimate
from pdrscan.evaluation.classification import ClassificationResults
from pdrscan.evaluation.intervals import estimate_bounded_metric, estimate_proportion
from pdrscan.evaluation.operating_points import BinaryScores
from pdrscan.evaluation.scoring import EvaluatedSample
from pdrscan.evaluation.segmentation import compute_segmentation_metrics
from pdrscan.evaluation.verdicts import VerdictSummary, summarize_verdicts
from pdrscan.model.spec import ModelSpec

type Metrics = dict[str, Estimate | None]
type EvaluatedSamples = Sequence[EvaluatedSample]

SEVERE_NPDR_GRADE = "3"


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The metrics of one group. The fields are keys of `evaluation.json`; see the manual."""

    photographs: int
    patients: int
    verdicts: dict[str, VerdictSummary]
    pdr: Metrics
    flags: Metrics
    referable: Metrics  # empty if the model gives no `p_referable`
    quality: Metrics
    classes: Metrics
    confusion: list[list[int]]
    grade_confusion: list[list[int]]
    per_class: dict[str, Metrics]
    lesions: dict[str, Metrics]


def summarize_evaluation(evaluated: EvaluatedSamples, spec: ModelSpec) -> Summary:
    """Compute every metric of `evaluated`, at the thresholds and for the lesions of `spec`."""
    standard = exclude_wide_field(evaluated)
    classification = build_classification_results(standard)
    is_correct = classification.true_labels == classification.predicted_labels
    graded = [item for item in standard if item.sample.grade and item.result.grade is not None]
    true_grades = np.array([int(item.sample.grade) for item in graded], int)
    predicted_grades = np.array([item.result.grade for item in graded], int)
    grade_kappa = None
    if len(set(true_grades)) > 1:
        compute_kappa = partial(metrics.compute_quadratic_kappa, true_grades, predicted_grades)
        grade_kappa = estimate_bounded_metric(compute_kappa, _list_patients(graded), minimum=-1)
    return Summary(
        photographs=len(evaluated),
        patients=len(set(_list_patients(evaluated))),
        verdicts=summarize_verdicts(standard),
        pdr=_compute_pdr_metrics(standard, spec.thresholds.pdr),
        flags=_compute_flag_metrics(standard),
        referable=_compute_referable_metrics(standard),
        quality=_compute_quality_metrics(evaluated),
        classes={
            "accuracy": estimate_proportion(is_correct, classification.patients),
            "balanced_accuracy": classification.estimate_balanced_accuracy(),
            "active_against_past_auc": _estimate_activity_auc(standard),
            "grade_kappa": grade_kappa,
        },
        confusion=classification.compute_confusion_matrix(),
        grade_confusion=metrics.compute_confusion_matrix(
            true_grades, predicted_grades, len(GRADES)
        ),
        per_class=classification.compute_class_metrics(),
        lesions={lesion: _compute_lesion_metrics(standard, lesion) for lesion in spec.lesions},
    )


def exclude_wide_field(evaluated: EvaluatedSamples) -> list[EvaluatedSample]:
    """Drop wide-field images, which get no verdict and count only in the quality metrics."""
    return [item for item in evaluated if not item.sample.is_wide_field]


def build_classification_results(evaluated: EvaluatedSamples) -> ClassificationResults:
    """Return the labels and class probabilities of the readable images that have a category."""
    readable = [item for item in evaluated if item.class_probabilities]
    probabilities = np.array([list(item.class_probabilities.values()) for item in readable])
    return ClassificationResults.from_samples(
        [item.sample for item in readable], probabilities, CATEGORIES
    )


def collect_pdr_scores(evaluated: EvaluatedSamples) -> BinaryScores:
    """Return the `p_pdr` of the readable standard-field images that have a PDR label."""
    return BinaryScores.from_rows(
        [
            (item.sample.has_pdr, item.p_pdr, item.sample.patient)
            for item in exclude_wide_field(evaluated)
            if item.sample.has_pdr is not None and item.p_pdr is not None
        ]
    )


def _compute_pdr_metrics(evaluated: EvaluatedSamples, threshold: float) -> Metrics:
    pdr = collect_pdr_scores(evaluated)
    compute_error = partial(metrics.compute_calibration_error, pdr.is_positive, pdr.scores)
    return {
        "auc": pdr.estimate_auc(),
        "sensitivity": pdr.estimate_sensitivity(threshold),
        "specificity": pdr.estimate_specificity(threshold),
        "calibration_error": estimate_bounded_metric(compute_error, pdr.patients),
    }


def _compute_flag_metrics(evaluated: EvaluatedSamples) -> Metrics:
    positives = [item for item in evaluated if item.sample.has_pdr is True]
    negatives = [item for item in evaluated if item.sample.has_pdr is False]
    active = [item for item in evaluated if item.sample.category == Category.ACTIVE_NV]
    return {
        "pdr_not_cleared": _estimate_fraction(positives, lambda item: not item.is_cleared),
        "non_pdr_not_flagged": _estimate_fraction(negatives, lambda item: not item.is_flagged),
        "non_pdr_cleared": _estimate_fraction(negatives, lambda item: item.is_cleared),
        "non_pdr_urgent": _estimate_fraction(negatives, _is_urgent),
        "active_nv_urgent": _estimate_fraction(active, _is_urgent),
    }


def _compute_referable_metrics(evaluated: EvaluatedSamples) -> Metrics:
    if all(item.result.p_referable is None for item in evaluated):
        return {}
    # Gradable by the label, so that a strict quality model cannot remove the hard cases.
    gradable = [
        item for item in evaluated if item.sample.grade and item.sample.is_gradable is not False
    ]
    rows = [
        (item.sample.grade in REFERABLE_GRADES, item.result.p_referable, item.sample.patient)
        for item in gradable
        if item.result.p_referable is not None
    ]
    scored = [item for item in gradable if item.result.p_referable is not None]
    positives = [item for item in scored if item.sample.grade in REFERABLE_GRADES]
    negatives = [item for item in scored if item.sample.grade not in REFERABLE_GRADES]
    severe = [item for item in evaluated if item.sample.grade == SEVERE_NPDR_GRADE]
    return {
        "auc": BinaryScores.from_rows(rows).estimate_auc(),
        "sensitivity": _estimate_fraction(positives, lambda item: bool(item.result.is_referable)),
        "specificity": _estimate_fraction(negatives, lambda item: not item.result.is_referable),
        "grade_3_referred": _estimate_fraction(
            severe, lambda item: item.is_flagged or bool(item.result.is_referable)
        ),
    }


def _compute_quality_metrics(evaluated: EvaluatedSamples) -> Metrics:
    standard = exclude_wide_field(evaluated)
    ungradable = [item for item in standard if item.sample.is_gradable is False]
    gradable = [item for item in standard if item.sample.is_gradable is True]
    wide_field = [item for item in evaluated if item.sample.is_wide_field]
    return {
        "ungradable_held_back": _estimate_fraction(ungradable, _is_rejected),
        "wide_field_held_back": _estimate_fraction(wide_field, _is_rejected),
        "gradable_accepted": _estimate_fraction(gradable, lambda item: not _is_rejected(item)),
        "ungradable_not_cleared": _estimate_fraction(ungradable, lambda item: not item.is_cleared),
    }


def _compute_lesion_metrics(evaluated: EvaluatedSamples, lesion: str) -> Metrics:
    return compute_segmentation_metrics(
        [
            item.segmentation_results[lesion]
            for item in evaluated
            if lesion in item.segmentation_results
        ]
    )


def _estimate_activity_auc(evaluated: EvaluatedSamples) -> Estimate | None:
    """Return the AUC of active against past NV, among images with PDR."""
    rows = [
        (
            item.sample.category == Category.ACTIVE_NV,
            item.class_probabilities[Category.ACTIVE_NV] / (item.p_pdr or 1),
            item.sample.patient,
        )
        for item in evaluated
        if item.sample.category in PDR_CATEGORIES and item.class_probabilities
    ]
    return BinaryScores.from_rows(rows).estimate_auc()


def _estimate_fraction(
    evaluated: EvaluatedSamples, predicate: Callable[[EvaluatedSample], bool]
) -> Estimate | None:
    is_success = np.array([predicate(item) for item in evaluated], bool)
    return estimate_proportion(is_success, _list_patients(evaluated))


def _is_urgent(item: EvaluatedSample) -> bool:
    return item.result.flag == Flag.URGENT


def _is_rejected(item: EvaluatedSample) -> bool:
    return item.result.gradable != "yes"


def _list_patients(evaluated: EvaluatedSamples) -> list[str]:
    return [item.sample.patient for item in evaluated]
