import filecmp
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from helpers import (
    PDRSCAN_COMMAND,
    TINY_RECIPE,
    make_dataset,
    make_fundus_image,
    read_csv,
    wait_until,
    write_csv,
)
from safetensors.torch import load_file

import pdrscan
from pdrscan.core.labels import EVIDENCE_MAPS
from pdrscan.imaging.geometry import crop_fundus
from pdrscan.imaging.io.decoded_image import decode_array
from pdrscan.training.fine_tuning import PretrainedModel, list_logits
from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.networks.segmenter import build_segmenter
from pdrscan.training.torch_model import TorchModel

# The smallest network, because exporting to ONNX takes longer than training.
RECIPE = TINY_RECIPE.replace("mobilenetv3_small_050", "test_efficientnet")
USER_FILES = ("notes.txt", "model/model.json", "frames/1.png")


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    root = make_dataset(tmp_path_factory.mktemp("dataset"))
    (root / "masks/nv").rename(root / "masks/NV")
    (root / "recipe.toml").write_text(RECIPE)
    return root


@pytest.fixture(scope="module")
def model_directory(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    pdrscan.train(dataset_directory, directory, recipe=dataset_directory / "recipe.toml")
    return directory


@pytest.fixture(scope="module")
def tuned_directory(model_directory, tmp_path_factory):
    """Fine-tune a copy that spells its lesion `NV`, on images that are all labelled `past_nv`."""
    root = tmp_path_factory.mktemp("fine_tuning")
    rows = read_csv(make_dataset(root / "site") / "labels.csv")
    labels = {"category": "past_nv", "pdr": "yes"}
    write_csv(root / "site/labels.csv", [row | labels for row in rows])
    spec_path = shutil.copytree(model_directory, root / "initial") / "model.json"
    spec_path.write_text(spec_path.read_text().replace('"nv"', '"NV"'))
    for name in USER_FILES:
        path = root / "tuned/training-work" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    pdrscan.train(root / "site", root / "tuned", start_from=root / "initial", epochs=1)
    return root / "tuned"


@pytest.fixture(scope="module")
def continued_directory(model_directory, tmp_path_factory):
    """Continue the model with the `extended` recipe, on images that also have grades."""
    root = tmp_path_factory.mktemp("continued")
    rows = read_csv(make_dataset(root / "graded") / "labels.csv")
    grades = {"yes": "4", "no": "0"}
    write_csv(root / "graded/labels.csv", [row | {"grade": grades[row["pdr"]]} for row in rows])
    recipe = root / "recipe.toml"
    pruning = "[pruning]\nsegmenter = { fraction = 0.4, steps = 2 }\n"
    pruning += "classifier = { fraction = 0.4, steps = 2 }"
    recipe.write_text(f'based_on = "extended"{RECIPE}{pruning}')
    pdrscan.train(root / "graded", root / "model", recipe=recipe, start_from=model_directory)
    return root / "model"


def predict_image(model, image):
    crop = crop_fundus(decode_array(np.asarray(image)), model.spec.frame_size)
    return model.predict_each_stage(crop)[1]


def assert_runtimes_agree(directory, image, cache_directory):
    pretrained_model = PretrainedModel.from_directory(directory)
    spec, recipe = pretrained_model.spec, pretrained_model.get_fine_tuning_recipe()
    segmenter = build_segmenter(recipe.segmenter, len(spec.segmenter_outputs))
    logits = list_logits(spec.heads)
    classifier = Classifier(recipe.classifier, len(spec.classifier_maps), len(logits))
    pretrained_model.load_weights(segmenter, "segmenter", spec.segmenter_outputs)
    pretrained_model.load_weights(classifier, "classifier", logits)
    actual = predict_image(pdrscan.Model(directory), image)
    expected = predict_image(TorchModel(segmenter, classifier, spec, cache_directory), image)
    tolerance = 0.01  # ONNX weights are rounded to half precision after batch norm is folded in
    map_error = np.abs(actual.probability_maps["nv"] - expected.probability_maps["nv"]).max()
    assert map_error < tolerance
    assert np.abs(actual.class_logits - expected.class_logits).max() < tolerance


def test_onnx_matches_pytorch_for_new_model(model_directory, tmp_path):
    assert_runtimes_agree(model_directory, make_fundus_image(99), tmp_path)


def test_pruned_model_is_smaller_and_loads(model_directory, continued_directory, tmp_path):
    paths = [path / "weights.safetensors" for path in (model_directory, continued_directory)]
    assert paths[1].stat().st_size < paths[0].stat().st_size
    assert_runtimes_agree(continued_directory, make_fundus_image(99), tmp_path)


def test_onnx_matches_pytorch_for_shipped_model(model, demo_images, tmp_path):
    assert_runtimes_agree(model.directory, demo_images["diseased"], tmp_path)


def test_spec_describes_training(model_directory):
    spec = json.loads((model_directory / "model.json").read_text())
    assert spec["format_version"] == 2
    assert spec["lesions"] == ["nv"]
    assert spec["frame_size"] == 128
    assert spec["training"]["photographs"]["val"] == {"a": 6, "b": 3}
    assert spec["figures"]["val"]["pdr"]["auc"]["n"] == 9


def test_model_directory_holds_model_files_only(model_directory):
    expected = {
        "segmenter.onnx",
        "classifier.onnx",
        "weights.safetensors",
        "model.json",
        "seen.txt",
    }
    assert {path.name for path in model_directory.glob("[!.]*")} == expected


def test_onnx_holds_no_local_path(model_directory):
    assert os.fsencode(torch.__path__[0]) not in (model_directory / "classifier.onnx").read_bytes()


def test_train_refuses_existing_model(dataset_directory, model_directory):
    with pytest.raises(pdrscan.PdrscanError, match="already holds a model"):
        pdrscan.train(dataset_directory, model_directory)


@pytest.mark.parametrize("name", ["seen.txt", "classifier.onnx", "training-work/data-check.html"])
def test_train_refuses_to_overwrite_user_file(cli, dataset_directory, tmp_path, name):
    path = tmp_path / "output" / name
    path.parent.mkdir(parents=True)
    path.write_text("user data")
    result = cli("train", dataset_directory, "--out", "output")
    assert result.exit_code == 2
    assert "would be overwritten" in result.output
    assert path.read_text() == "user data"


def test_cleanup_keeps_user_files(tuned_directory):
    work_directory = tuned_directory / "training-work"
    paths = {path for path in work_directory.rglob("[!.]*") if path.is_file()}
    assert paths == {work_directory / name for name in USER_FILES}


def test_train_resumes_to_identical_weights(cli, dataset_directory, model_directory, tmp_path):
    recipe_path = dataset_directory / "recipe.toml"
    arguments = "train", dataset_directory, "--out", tmp_path, "--recipe", recipe_path
    with subprocess.Popen([*PDRSCAN_COMMAND, *arguments]) as process:
        try:
            wait_until(lambda: list(tmp_path.glob("*/segmenter-*/checkpoint.pt")), timeout=400)
        finally:
            process.kill()
    assert not (tmp_path / "model.json").exists()
    assert "already done" in cli(*arguments).output
    weights_paths = tmp_path / "weights.safetensors", model_directory / "weights.safetensors"
    assert filecmp.cmp(*weights_paths, shallow=False)


def test_fine_tuning_starts_from_model(model_directory, tuned_directory):
    initial = load_file(model_directory / "weights.safetensors")
    tuned = load_file(tuned_directory / "weights.safetensors")
    assert max((initial[name] - tuned[name]).abs().max() for name in initial) < 0.01


def test_fine_tuning_learns_site_labels(model_directory, tuned_directory):
    initial, tuned = (
        predict_image(pdrscan.Model(directory), make_fundus_image(99)).head_probabilities
        for directory in (model_directory, tuned_directory)
    )
    assert tuned["category"]["past_nv"] > initial["category"]["past_nv"]


def test_fine_tuning_normalizes_lesion_names(tuned_directory):
    spec = pdrscan.Model(tuned_directory).spec
    assert spec.lesions == ("nv",)
    assert spec.classifier_maps == ("nv",)


def test_continued_model_gains_outputs(model_directory, continued_directory):
    initial, continued = (pdrscan.Model(d).spec for d in (model_directory, continued_directory))
    assert continued.heads.keys() - initial.heads.keys() == {"grade"}
    assert continued.segmenter_outputs == ("nv", *EVIDENCE_MAPS)


def test_frozen_modules_keep_their_weights(model_directory, continued_directory):
    initial = load_file(model_directory / "weights.safetensors")
    continued = load_file(continued_directory / "weights.safetensors")
    unchanged = {name for name in initial if torch.equal(initial[name], continued[name])}
    assert "classifier.encoder.conv_stem.weight" in unchanged
    assert "segmenter.encoder.bn1.running_mean" in unchanged
    assert "classifier.encoder.conv_head.weight" not in unchanged


@pytest.mark.parametrize(
    ("recipe", "has_model", "expected_message"),
    [
        ("extended", False, "name it with --from"),
        ("distilled", True, "does not apply to distillation"),
        ("paper", True, "another architecture"),
    ],
)
def test_train_refuses_recipe_for_other_start(
    dataset_directory, model_directory, tmp_path, recipe, has_model, expected_message
):
    start_from = model_directory if has_model else None
    with pytest.raises(pdrscan.PdrscanError, match=expected_message):
        pdrscan.train(dataset_directory, tmp_path, recipe=recipe, start_from=start_from)
