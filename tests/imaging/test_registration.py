import cv2
import numpy as np
import pytest

from pdrscan.imaging.geometry import resize_square
from pdrscan.imaging.registration import extract_vessel_features, register_vessels

SIZE = 512


@pytest.fixture(scope="module")
def crop(retina_image):
    return resize_square(retina_image, SIZE)


def register_images(moving, fixed):
    return register_vessels(extract_vessel_features(moving), extract_vessel_features(fixed))


@pytest.mark.parametrize("seed", range(6))
def test_register_vessels_recovers_transform(crop, seed):
    rng = np.random.default_rng(seed)
    matrix = cv2.getRotationMatrix2D((256, 256), rng.uniform(-15, 15), rng.uniform(0.85, 1.2))
    matrix[:, 2] += rng.uniform(-60, 60, 2)
    fixed = cv2.convertScaleAbs(cv2.warpAffine(crop, matrix, (SIZE, SIZE)), alpha=0.7)
    points = np.array([[150, 150, 1], [350, 150, 1], [256, 380, 1]])

    registration = register_images(crop, fixed)

    registered_points = points / (SIZE, SIZE, 1) @ registration.matrix.T * SIZE
    np.testing.assert_allclose(registered_points, points @ matrix.T, atol=2)


def test_register_vessels_rejects_mirrored_eye(crop):
    assert register_images(crop, crop[:, ::-1].copy()) is None


@pytest.mark.parametrize("intensity", [0, 128])
def test_register_vessels_rejects_blank_image(crop, intensity):
    blank = np.full((48, 48, 3), intensity, np.uint8)
    assert register_images(blank, crop) is None
    assert register_images(crop, blank) is None
