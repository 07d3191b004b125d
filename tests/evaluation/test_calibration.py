import numpy as np
import pytest

from pdrscan.evaluation.calibration.fitting import find_sensitivity_threshold, fit_calibration
from pdrscan.model.prediction import softmax
from pdrscan.model.spec import Calibration


def test_fit_calibration_accepts_partial_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (4000, 3))
    candidates = np.array([rng.multinomial(1, row) for row in softmax(logits)], bool)
    candidates[::2, 1:] = candidates[::2, 1:].any(axis=1, keepdims=True)
    fitted = fit_calibration(3 * logits + [3, 0, 0], candidates, ("a", "b", "c"), Calibration())
    assert fitted.temperature == pytest.approx(3, rel=0.1)
    assert fitted.offsets["b"] - fitted.offsets["a"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("images_per_patient", [1, 4])
@pytest.mark.parametrize("patient_count", [32, 60, 400])
def test_threshold_reaches_sensitivity_with_confidence(patient_count, images_per_patient):
    trials = np.random.default_rng(0).random((1000, patient_count))
    thresholds = np.array(
        [
            find_sensitivity_threshold(scores.repeat(images_per_patient), 0.95, patient_count)
            for scores in trials
        ]
    )
    assert 0.77 < np.mean(1 - thresholds >= 0.95) < 0.9
