"""The shipped model's input gate, through `pdrscan.screen`."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import pdrscan
from pdrscan.imaging.synthetic import out_of_range


def add_fogged_margin(image):
    padded = np.pad(image, ((30, 30), (50, 50), (0, 0)))
    fog = np.linspace((10, 18, 14), (22, 40, 30), len(padded)).astype(np.uint8)[:, None]
    return np.where(padded[..., :1] > 25, padded, fog)


UNSUPPORTED_COPIES = {
    "dim grey": (lambda image: image[..., 1] // 2, "monochrome"),
    "swapped channels": (lambda image: image[..., ::-1], "false colours"),
    "negative": (lambda image: 255 - image, "false colours"),
    "sepia": (
        lambda image: np.asarray(ImageOps.colorize(Image.fromarray(image[..., 1]), "#200", "#fd9")),
        "monochrome",
    ),
    "high-pass filtered": (
        lambda image: out_of_range.apply_high_pass_filter(image, np.random.default_rng(0)),
        "filtered",
    ),
    "two eyes": (lambda image: np.hstack([np.pad(image, [(30,), (30,), (0,)])] * 2), "montage"),
    "unlit": (lambda image: image // 60 + 18, "not lit"),
    "external eye": (
        lambda image: out_of_range.draw_external_eye(768, np.random.default_rng(0)),
        "outside of the eye",
    ),
}
SUPPORTED_COPIES = {
    "fogged margin": add_fogged_margin,
    "tight crop": lambda image: image[90:-90, 30:-30],
    "squashed": lambda image: cv2.resize(image, (768, 600), interpolation=cv2.INTER_AREA),
}


@pytest.mark.parametrize("kind", UNSUPPORTED_COPIES)
def test_gate_refuses_with_reason(kind, demo_images, model):
    transform, expected_reason = UNSUPPORTED_COPIES[kind]
    (result,) = pdrscan.screen(transform(np.asarray(demo_images["diseased"])), model)
    assert result.flag == "ungradable"
    assert result.p_pdr is None
    assert expected_reason in result.reason


@pytest.mark.parametrize("kind", SUPPORTED_COPIES)
def test_gate_accepts_reframed_image(kind, demo_images, model):
    (result,) = pdrscan.screen(SUPPORTED_COPIES[kind](np.asarray(demo_images["healthy"])), model)
    assert result.flag == "no_pdr_found"


def test_blur_does_not_relax_gate(demo_images):
    model = pdrscan.Model()
    thresholds = model.spec.thresholds.model_copy(update={"out_of_range": 1e-9})
    model.spec = model.spec.model_copy(update={"thresholds": thresholds})
    image = cv2.GaussianBlur(np.asarray(demo_images["healthy"]), (0, 0), 6)
    (result,) = pdrscan.screen(image, model)
    assert result.p_pdr is None
    assert "blurred" in result.reason


def test_cleared_image_has_no_outlines(demo_images):
    model = pdrscan.Model()
    settings = model.spec.postprocessing
    permissive = settings["laser"].model_copy(update={"pixel_threshold": 0, "min_peak": 0})
    model.spec = model.spec.model_copy(update={"postprocessing": settings | {"laser": permissive}})
    (result,) = pdrscan.screen(demo_images["healthy"], model)
    assert result.flag == "no_pdr_found"
    assert result.outlines == {}
