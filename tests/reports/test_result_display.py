import dataclasses
import json
import pickle

import numpy as np
import pytest
from helpers import save_image
from PIL import Image, ImageOps

import pdrscan

NV_COLOR = (0, 255, 140)


@pytest.fixture(scope="module")
def image(demo_images):
    return ImageOps.expand(demo_images["diseased"], (90, 10, 30, 50))


@pytest.fixture(scope="module")
def image_path(tmp_path_factory, image):
    return save_image(image, tmp_path_factory.mktemp("display") / "<b>eye.png")


@pytest.fixture(scope="module", params=["file", "memory"])
def result(request, image, image_path, model):
    return next(pdrscan.screen(image_path if request.param == "file" else image, model))


def test_get_mask_matches_mask_file(tmp_path, image_path, model):
    pdrscan.screen_to_folder(image_path, tmp_path, masks=True)
    expected = np.asarray(Image.open(next((tmp_path / "masks" / "nv").iterdir()))) > 0
    mask = next(pdrscan.screen(image_path, model)).get_mask("nv")
    assert mask.dtype == bool
    assert (mask & expected).sum() / (mask | expected).sum() > 0.93


def test_get_mask_keeps_holes(result):
    outer = [(10, 10), (90, 10), (90, 90), (10, 90)]
    inner = [(40, 40), (60, 40), (60, 60), (40, 60)]
    ring_result = dataclasses.replace(result, outlines={"nv": [outer, inner]})
    assert ring_result.get_mask()[20, 20]
    assert not ring_result.get_mask()[50, 50]
    assert not ring_result.get_mask("laser").any()


def test_get_mask_rejects_unknown_lesion(result):
    with pytest.raises(ValueError, match="got 'NV'"):
        result.get_mask("NV")


@pytest.mark.parametrize(
    "source", [b"text", np.zeros((500, 500, 3), np.uint8)], ids=["text", "black"]
)
def test_get_mask_rejects_ungradable_image(source, model):
    [result] = pdrscan.screen(source, model)
    with pytest.raises(pdrscan.PdrscanError, match=result.image):
        result.get_mask()


def test_render_overlay_draws_outlines_on_image(result, image):
    overlay = np.asarray(pickle.loads(pickle.dumps(result)).render_overlay())
    x, y = np.rint(result.outlines["nv"][0][0]).astype(int)
    assert overlay.shape == (image.height, image.width, 3)
    np.testing.assert_allclose(overlay[y, x], NV_COLOR, atol=30)
    assert np.abs(overlay.astype(int) - np.asarray(image)).mean() < 4


def test_render_overlay_rejects_other_size(result, demo_images):
    with pytest.raises(pdrscan.PdrscanError, match="got 768x768"):
        result.render_overlay(demo_images["healthy"])


def test_result_values_are_json_serializable(result):
    assert json.dumps(result.as_dict()) == json.dumps(dataclasses.asdict(result))


def test_notebook_html_shows_overlay(page, tmp_path, result):
    page_path = tmp_path / "notebook.html"
    page_path.write_text(f"<meta charset=utf-8>{result._repr_html_()}")
    page.open(page_path.as_uri())
    assert result.image in page.get_text("body")
    assert result.reason in page.get_text("body")
    assert page.evaluate("return document.querySelector('img').naturalWidth") == 512


def test_notebook_html_survives_deleted_file(tmp_path, image, model):
    path = save_image(image, tmp_path / "eye.png")
    [result] = pdrscan.screen(path, model)
    path.unlink()
    assert result.reason in result._repr_html_()
