import json
import shutil

import pytest

import pdrscan


@pytest.fixture
def model_directory(model, tmp_path):
    return shutil.copytree(model.directory, tmp_path / "model")


def rename_nv_output(model_directory, name):
    spec_path = model_directory / "model.json"
    spec_path.write_text(spec_path.read_text().replace('"nv"', f'"{name}"'))


@pytest.mark.parametrize("name", ["classifier.onnx", "segmenter.onnx", "model.json"])
def test_model_rejects_damaged_file(name, model_directory):
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:-9])
    with pytest.raises(pdrscan.ModelError, match=f"{name}: damaged"):
        pdrscan.screen([], model_directory)


def test_model_rejects_newer_format(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(pdrscan.ModelError, match="newer pdrscan"):
        pdrscan.Model(tmp_path)


def test_model_normalizes_lesion_names(model_directory, model, demo_images):
    rename_nv_output(model_directory, "NV")
    (result,) = pdrscan.screen(demo_images["diseased"], model_directory)
    assert [result] == list(pdrscan.screen(demo_images["diseased"], model))
    assert "nv" in result.outlines


def test_screen_rejects_model_without_nv(model_directory):
    rename_nv_output(model_directory, "drusen")
    with pytest.raises(pdrscan.ModelError, match="lesions must include 'nv'"):
        pdrscan.screen([], model_directory)
