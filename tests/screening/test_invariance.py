"""A result does not depend on margins, burnt-in text, compression or resolution."""

import cv2
import numpy as np
import pytest
from helpers import save_image

import pdrscan


@pytest.fixture(scope="module")
def pixels(demo_images):
    return np.pad(demo_images["diseased"], ((0, 0), (40, 90), (0, 0)))


@pytest.fixture(scope="module")
def expected(pixels, model):
    return next(pdrscan.screen(pixels, model))


def assert_equivalent(result, expected, shift=(0, 0), scale=1):
    def rasterize_polygons(polygons):
        mask = np.zeros((expected.height, expected.width), np.uint8)
        return cv2.fillPoly(mask, [polygon.astype(np.int32) for polygon in polygons], 1)

    assert result.flag == expected.flag
    assert result.p_pdr == pytest.approx(expected.p_pdr, abs=0.05)
    mask = rasterize_polygons((np.array(p) - shift) / scale for p in result.outlines["nv"])
    expected_mask = rasterize_polygons(np.array(p) for p in expected.outlines["nv"])
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.8


@pytest.mark.parametrize("margin_value", [0, 128, 255])
def test_screen_ignores_margins(margin_value, pixels, expected, model):
    padded = np.pad(pixels, ((30, 260), (500, 90), (0, 0)), constant_values=margin_value)
    assert_equivalent(next(pdrscan.screen(padded, model)), expected, shift=(500, 30))


def test_screen_ignores_burnt_in_text(pixels, expected, model):
    labelled = cv2.putText(pixels.copy(), "DOE 1961", (5, 35), 0, 1, (255, 255, 255), 2)
    assert_equivalent(next(pdrscan.screen(labelled, model)), expected)


@pytest.mark.parametrize("scale", [1, 4.1])
def test_screen_outlines_jpeg_in_original_pixels(scale, pixels, expected, model, tmp_path):
    resized = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_LANCZOS4)
    (result,) = pdrscan.screen(save_image(resized, tmp_path / "eye.jpg", quality=95), model)
    assert_equivalent(result, expected, scale=scale)
