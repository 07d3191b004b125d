from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdrscan.training.data.augmentation import (
    augment_paper_brightness,
    sample_affine_crop,
    sample_paper_crop,
)


def compute_centroid(layer):
    coordinates = (np.indices(layer.shape) + 0.5).reshape(2, -1) / len(layer)
    return coordinates @ layer.ravel() / layer.sum()


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10_000))
def test_affine_crop_aligns_map_with_image(seed):
    rng = np.random.default_rng(seed)
    image = np.zeros((256, 256), np.float32)
    cv2.circle(image, rng.integers(100, 156, 2).tolist(), 16, (1,), -1)
    coarse_map = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA)
    transform = sample_affine_crop(np.array([128.0, 128.0]), 256, 256, rng.uniform(0.9, 1.1), rng)
    expected = compute_centroid(transform.apply(image))
    assert compute_centroid(transform.apply(coarse_map, 32)) == pytest.approx(expected, abs=0.003)


def test_paper_crop_has_eight_orientations_and_bounded_shift():
    rng = np.random.default_rng(0)
    matrices = [sample_paper_crop(512, rng).matrix for _ in range(2000)]
    orientations = {tuple(matrix[:, :2].round(6).ravel() + 0) for matrix in matrices}
    shifts = [matrix @ [255.5, 255.5, 1] - 255.5 for matrix in matrices]
    assert len(orientations) == 8
    assert np.abs(shifts).max() == pytest.approx(512 // 7)


def test_paper_brightness_is_clipped_gaussian():
    rng = np.random.default_rng(0)
    offsets = [augment_paper_brightness(np.zeros(1), rng) for _ in range(2000)]
    outlier_rng = SimpleNamespace(normal=lambda *_: 9)
    assert np.std(offsets) == pytest.approx(0.1, abs=0.01)
    assert augment_paper_brightness(np.zeros(1), outlier_rng) == pytest.approx(0.4)
