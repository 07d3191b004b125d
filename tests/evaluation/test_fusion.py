from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from pdrscan.evaluation.calibration.fitting import CalibrationSample
from pdrscan.evaluation.calibration.fusion import fit_fusions
from pdrscan.model.fusion import compute_map_scores
from pdrscan.model.prediction import build_prediction


@pytest.fixture
def spec(model):
    return model.spec.model_copy(update={"fusions": {}})


def predict(spec, pdr_logit, **map_scores):
    logits = np.zeros(sum(map(len, spec.heads.values())))
    logits[[1, 3]] = pdr_logit
    return build_prediction(logits, {}, map_scores, spec)


def collect_samples(spec, count):
    """PDR has the log-odds of the classifier plus twice the NV score, less the laser score."""
    rng = np.random.default_rng(0)
    return [
        CalibrationSample(
            sample=SimpleNamespace(
                patient=index, grade="", has_pdr=bool(rng.random() < expit(logit + 2 * nv - laser))
            ),
            prediction=predict(spec, logit, nv=nv, laser=laser),
            prescreener_prediction=None,
            postprocessing_scores={},
        )
        for index, (logit, nv, laser) in enumerate(rng.normal(size=(count, 3)))
    ]


def test_fusion_raises_score_with_map(spec):
    fitted, _ = fit_fusions(spec, collect_samples(spec, 1500))
    assert predict(fitted, 0, nv=0, laser=0).p_pdr == pytest.approx(0.5, abs=0.05)
    assert predict(fitted, 0, nv=1, laser=0).p_pdr == pytest.approx(expit(2), abs=0.07)


def test_lesion_never_lowers_score(spec):
    fitted, _ = fit_fusions(spec, collect_samples(spec, 300))
    assert predict(fitted, 0, nv=0, laser=5).p_pdr == predict(fitted, 0, nv=0, laser=0).p_pdr


def test_missing_maps_are_imputed(spec):
    fitted, _ = fit_fusions(spec, collect_samples(spec, 1500))
    assert predict(fitted, -2).p_pdr == pytest.approx(expit(-2), abs=0.1)


def test_fusion_needs_enough_patients(spec):
    assert fit_fusions(spec, collect_samples(spec, 60))[0] == spec


def test_map_score_ignores_margin():
    probabilities = np.pad(np.full((8, 8), expit(-3)), 4, constant_values=0.9)
    fov_mask = np.pad(np.full((64, 64), 255, np.uint8), 32)
    assert compute_map_scores({"nv": probabilities}, fov_mask) == {"nv": pytest.approx(-3)}
