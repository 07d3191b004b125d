"""Fitting the late fusion by logistic regression, on images that the networks did not train on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from pdrscan.core.arrays import BoolArray, FloatArray
from pdrscan.core.labels import EVIDENCE_MAPS, PDR_SIGNS, REFERABLE_GRADES
from pdrscan.evaluation.calibration.fitting import CalibrationSample
from pdrscan.model.fusion import LogOdds, compute_log_odds
from pdrscan.model.prediction import recalibrate_prediction, split_logits
from pdrscan.model.spec import Calibration, Fusion, ModelSpec

NPDR_SIGNS = ("haemorrhage", "hard_exudate")
FEATURES: dict[str, tuple[str, ...]] = {
    LogOdds.PDR: (LogOdds.PDR, LogOdds.SEVERE, *sorted(PDR_SIGNS), *EVIDENCE_MAPS[2:]),
    LogOdds.REFERABLE: (LogOdds.REFERABLE, LogOdds.SEVERE, *NPDR_SIGNS, *EVIDENCE_MAPS[:3]),
}
MIN_PATIENT_COUNT = 40  # per label
L2_PENALTY = 5.0  # on the weights of standardized features, in images


def fit_fusions(
    spec: ModelSpec, collected: Sequence[CalibrationSample]
) -> tuple[ModelSpec, list[CalibrationSample]]:
    """Return `spec` with fitted fusions, and `collected` as a model with that spec predicts them.

    Args:
        spec: That of a screening model. A fusion with too few patients keeps its value.
        collected: The result of `collect_calibration_samples`.
    """
    labelled = {
        LogOdds.PDR: [(i, i.sample.has_pdr) for i in collected if i.sample.has_pdr is not None],
        LogOdds.REFERABLE: [
            (item, item.sample.grade in REFERABLE_GRADES)
            for item in collected
            if item.sample.grade and item.sample.is_gradable is not False
        ],
    }
    fusions = dict(spec.fusions)
    for name, rows in labelled.items():
        patient_counts = (
            len({item.sample.patient for item, label in rows if label is value})
            for value in (True, False)
        )
        if min(patient_counts) >= MIN_PATIENT_COUNT:
            features = [
                item.prediction.map_scores
                | compute_log_odds(split_logits(item.prediction.logits, spec))
                for item, _ in rows
            ]
            fusions[name] = _fit_fusion(name, features, np.array([label for _, label in rows]))
    if fusions != spec.fusions:
        calibrations = dict.fromkeys(("calibration", "referable_calibration"), Calibration())
        spec = spec.model_copy(update={"fusions": fusions, **calibrations})
    return spec, [
        replace(item, prediction=recalibrate_prediction(item.prediction, spec))
        for item in collected
    ]


def _fit_fusion(name: str, features: Sequence[dict[str, float]], labels: BoolArray) -> Fusion:
    """No weight is negative, so a stronger lesion never lowers the score."""
    keys = [key for key in FEATURES[name] if key in features[0]]
    values = np.array([[row[key] for key in keys] for row in features])
    means, deviations = values.mean(axis=0), values.std(axis=0) + 1e-3
    standardized = (values - means) / deviations

    def compute_loss(parameters: FloatArray) -> float:
        log_odds = parameters[0] + standardized @ parameters[1:]
        cross_entropy = np.logaddexp(0, np.where(labels, -log_odds, log_odds)).sum()
        return float(cross_entropy + L2_PENALTY * np.square(parameters[1:]).sum())

    bounds = [(None, None), *[(0, None)] * len(keys)]
    parameters = minimize(compute_loss, np.zeros(len(bounds)), bounds=bounds).x
    weights = parameters[1:] / deviations
    # The prescreener has no maps, and decides only images that the classifier ranks low.
    imputed = values[values[:, 0] <= np.median(values[:, 0])].mean(axis=0)
    return Fusion(
        weights=dict(zip(keys, weights.round(4).tolist(), strict=True)),
        bias=round(float(parameters[0] - means @ weights), 4),
        imputed_scores={
            key: round(float(score), 4)
            for key, score in zip(keys, imputed, strict=True)
            if key not in LogOdds
        },
    )
