import cv2
import numpy as np
import pytest

from pdrscan.imaging.field_of_view import detect_field_of_view


@pytest.fixture(scope="module")
def image(retina_image):
    return cv2.resize(retina_image, (700, 700), interpolation=cv2.INTER_AREA)


def measure_area(image):
    return cv2.contourArea(detect_field_of_view(image).outline.astype(np.float32))


def test_field_excludes_text_in_three_corners(image):
    labelled = image.copy()
    for origin in ((0, 25), (530, 25), (0, 698)):
        cv2.putText(labelled, "DOE, JANE 1961", origin, 0, 0.7, (255, 255, 255), 2)
    assert measure_area(labelled) == pytest.approx(measure_area(image), rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_field_excludes_fogged_margin(image, seed):
    rng = np.random.default_rng(seed)
    padded = np.pad(image, ((40, 40), (60, 60), (0, 0)))
    fog = cv2.resize(rng.uniform(10, 45, 3) * rng.uniform(0.6, 1.3, (2, 2, 1)), (820, 780))
    fogged = np.where(padded[..., :1] > 25, padded, fog.astype(np.uint8))
    assert measure_area(fogged) == pytest.approx(measure_area(image), rel=0.05)


def test_field_of_tight_crop_is_whole_image(image):
    assert measure_area(image[130:570, 110:590]) == 440 * 480


@pytest.mark.parametrize("field_count", [1, 2, 3])
def test_fields_are_counted(image, field_count):
    figure = np.hstack([np.pad(image, ((30, 30), (30, 30), (0, 0)))] * field_count)
    assert detect_field_of_view(figure).field_count == field_count
