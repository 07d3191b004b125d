import numpy as np
import pytest

from pdrscan.experiments.comparison import run_t_test


def test_t_test_on_published_means_and_sds():
    z_scores = np.array([-1, 0, 1])
    p_value = run_t_test(87.71 + 7.71 * z_scores, 79.97 + 2.92 * z_scores)["p"]
    assert p_value == pytest.approx(0.18, abs=0.005)


def test_t_test_needs_two_trials():
    assert run_t_test([0.9], [0.8])["p"] is None
