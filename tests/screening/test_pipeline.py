"""Results of the shipped model, through `pdrscan.screen`."""

import cv2
import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn import datasets

import pdrscan
from pdrscan.workflows.demo import SYNTHETIC_LESIONS


def screen_image(image, model):
    (result,) = pdrscan.screen(np.asarray(image), model)
    return result


def test_screen_clears_healthy_image(retina_image, model):
    result = screen_image(retina_image, model)
    assert result.flag == "no_pdr_found"
    assert result.gradable == "yes"
    assert result.category == "no_nv"
    probabilities = result.p_no_nv, result.p_past_nv, result.p_ambiguous, result.p_active_nv
    assert sum(probabilities) == pytest.approx(1, abs=1e-5)
    assert result.p_pdr == pytest.approx(result.p_past_nv + result.p_active_nv)
    assert result.nv_area == 0
    assert result.nv_site == ""
    assert result.outlines == {}


def test_screen_outlines_synthetic_nv(demo_images, model):
    result = screen_image(demo_images["diseased"], model)
    assert result.flag == "urgent"
    assert result.nv_site == "both"
    polygons = [np.array(polygon, np.float32) for polygon in result.outlines["nv"]]
    for x, y, radius in SYNTHETIC_LESIONS:
        assert (
            max(cv2.pointPolygonTest(polygon, (x, y), True) for polygon in polygons) > -radius / 2
        )


UNSUPPORTED_IMAGES = {
    "black": lambda eye: eye * 0,
    "white": lambda eye: eye * 0 + 255,
    "orange": lambda eye: np.full_like(eye, (200, 90, 40)),
    "tiny": lambda eye: cv2.resize(eye, (128, 128)),
    "one pixel": lambda eye: eye[700:701, 700:701],
    "a strip": lambda eye: eye[700:704],
    "grey": lambda eye: eye[..., 1],
    "green only": lambda eye: eye * np.array([0, 1, 0], np.uint8),
    "noise": lambda eye: np.random.default_rng(0).integers(0, 256, eye.shape, np.uint8),
    "a building": lambda eye: datasets.load_sample_image("china.jpg"),
    "a flower": lambda eye: datasets.load_sample_image("flower.jpg"),
    "a person": lambda eye: Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)),
}


@pytest.mark.parametrize("name", UNSUPPORTED_IMAGES)
def test_screen_does_not_score_unsupported_image(name, retina_image, model):
    result = screen_image(UNSUPPORTED_IMAGES[name](retina_image), model)
    assert result.flag == "ungradable"
    assert result.gradable == "no"
    assert result.p_pdr is None


DEGRADATIONS = {
    "blurred": lambda eye: cv2.GaussianBlur(eye, (0, 0), 14),
    "enlarged thumbnail": lambda eye: cv2.resize(cv2.resize(eye, (96, 96)), (1024, 1024)),
    "enlarged larger thumbnail": lambda eye: cv2.resize(cv2.resize(eye, (160, 160)), (800, 800)),
    "dark": lambda eye: eye // 16,
    "half missing": lambda eye: eye * (np.arange(len(eye)) > len(eye) // 2)[:, None],
    "no disc": lambda eye: eye[350:1050, 500:1200],
}


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_screen_never_clears_degraded_image(name, retina_image, model):
    result = screen_image(DEGRADATIONS[name](retina_image).astype(np.uint8), model)
    assert result.flag != "no_pdr_found"
    assert result.gradable == "no"


@pytest.mark.parametrize("eye", ["healthy", "diseased", "blurred"])
def test_gradability_is_independent_of_size(eye, demo_images, model):
    copies = [demo_images[eye].resize((side, side)) for side in (512, 640, 1024, 3000)]
    gradable_values = {screen_image(copy, model).gradable for copy in copies}
    assert gradable_values == {"no" if eye == "blurred" else "yes"}


def add_shadow(eye, region):
    return eye * (1 - cv2.blur(region.astype(float), (90, 90)))[..., None]


@pytest.mark.parametrize(
    ("degrade", "expected_reason"),
    [
        (DEGRADATIONS["blurred"], "too blurred"),
        (DEGRADATIONS["dark"], "too dark"),
        (lambda eye: add_shadow(eye, np.hypot(*np.indices(eye.shape[:2]) - 705) < 350), "macula"),
    ],
)
def test_reason_names_quality_defect(degrade, expected_reason, retina_image, model):
    result = screen_image(degrade(retina_image).astype(np.uint8), model)
    assert expected_reason in result.reason.lower()


def test_screen_ranks_real_pdr_above_healthy(fundus_directory, model):
    results = {
        result.image[-7:-4]: result
        for result in pdrscan.screen(fundus_directory / "originals", model)
    }
    diseased, healthy = (
        [results[n] for n in names] for names in (("015", "030", "086"), ("143", "156"))
    )
    assert all(result.flag == "urgent" and result.outlines for result in diseased)
    assert all(result.flag == "no_pdr_found" for result in healthy)
    assert min(result.p_pdr for result in diseased) > max(result.p_pdr for result in healthy)
