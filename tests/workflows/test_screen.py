import io

import numpy as np
import pytest
from helpers import make_dicom_dataset, save_image
from PIL import Image

import pdrscan


@pytest.fixture
def image_path(tmp_path, demo_images):
    return save_image(demo_images["healthy"], tmp_path / "images" / "10_left.png")


def test_screen_keeps_input_order(tmp_path, image_path, model):
    sources = [image_path.parent, tmp_path / "missing.jpg", np.zeros((9, 9, 7)), str(image_path)]
    results = list(pdrscan.screen(sources, model))
    assert [result.flag == "error" for result in results] == [False, True, True, False]
    assert results[0].image == str(image_path)
    assert (results[0].patient, results[0].eye) == ("10", "left")


def test_screen_scores_all_source_types_equally(image_path, demo_images, model):
    image, content = demo_images["healthy"], image_path.read_bytes()
    dataset = make_dicom_dataset(image)
    sources = [image_path, np.asarray(image) / 255, image, content, io.BytesIO(content), dataset]
    file_result, *results = pdrscan.screen(sources, model)
    names = [result.image for result in results]
    assert names == ["array 1", "image 2", "bytes 3", "bytes 4", "dataset 5"]
    assert file_result.p_pdr is not None
    assert {result.p_pdr for result in results} == {file_result.p_pdr}


def test_screen_reads_dataset_identity(demo_images, model):
    dataset = make_dicom_dataset(demo_images["healthy"], StudyDate="20260301")
    [result] = pdrscan.screen(dataset, model)
    assert (result.patient, result.eye, result.date) == ("P7", "left", "2026-03-01")


def test_screen_accepts_pil_image_closed_later(image_path, model):
    def iter_images():
        for _ in range(3):
            image = Image.open(image_path)
            yield image
            image.close()

    assert [result.gradable for result in pdrscan.screen(iter_images(), model)] == ["yes"] * 3


def test_screen_flags_damaged_memory_sources(image_path, model):
    truncated_content = image_path.read_bytes()[:5000]
    sources = [b"", b"text", truncated_content, Image.open(io.BytesIO(truncated_content))]
    assert [result.flag for result in pdrscan.screen(sources, model)] == ["error"] * 4


@pytest.mark.parametrize("step", [1, -1])
def test_screen_ignores_empty_directory(tmp_path, image_path, model, step):
    (tmp_path / "empty").mkdir()
    results = pdrscan.screen([image_path, tmp_path / "empty"][::step], model)
    assert [result.image for result in results] == [str(image_path)]


def test_screen_ignores_run_outputs(image_path, model):
    pdrscan.screen_to_folder(image_path, image_path.parent / "run", masks=True)
    results = pdrscan.screen(image_path.parent, model)
    assert [result.image for result in results] == [str(image_path)]


def test_screen_rejects_lone_empty_directory(tmp_path, model):
    with pytest.raises(pdrscan.PdrscanError, match="no files"):
        list(pdrscan.screen(tmp_path, model))


def test_screen_yields_pending_result_before_error(image_path, model):
    results = pdrscan.screen([image_path, 42], model)
    assert next(results).image == str(image_path)
    with pytest.raises(pdrscan.PdrscanError, match="got int"):
        next(results)


def test_screen_raises_model_error_at_call(tmp_path):
    with pytest.raises(pdrscan.ModelError):
        pdrscan.screen([], tmp_path)
