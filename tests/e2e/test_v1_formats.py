"""Files stored by release 0.1.0 open whole. See `tests/fixtures/v1/README.md`."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from format_helpers import (
    copy_fixtures,
    get_case,
    get_worklist,
    open_workbench,
    query_json_column,
    read_json,
    read_rows,
    run_cli,
    select_keys,
)
from PIL import Image
from safetensors.numpy import load_file

import pdrscan


def list_key_paths(document, prefix=""):
    key_paths = set()
    if isinstance(document, dict):
        for key, value in document.items():
            key_paths |= {f"{prefix}/{key}", *list_key_paths(value, f"{prefix}/{key}")}
    return key_paths


def assert_schema_kept(stored_directory, output_directory, json_name):
    """Assert that a new output has every JSON key and CSV column of the stored one."""
    stored_keys = list_key_paths(read_json(stored_directory / json_name))
    output_keys = list_key_paths(read_json(output_directory / json_name))
    stored_columns = read_rows(stored_directory / "predictions.csv")[0].keys()
    output_columns = read_rows(output_directory / "predictions.csv")[0].keys()
    assert stored_keys - output_keys == set()
    assert stored_columns - output_columns == set()


@pytest.fixture
def root(tmp_path):
    return copy_fixtures("v1", tmp_path / "v1")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    root = copy_fixtures("v1", tmp_path_factory.mktemp("workbench") / "v1")
    with open_workbench(root / "run") as client:
        yield client


def test_run_keeps_results(client):
    entries = query_json_column("v1", "run.sqlite", "SELECT entry FROM screened")
    entries += query_json_column("v1", "reviews.sqlite", "SELECT entry FROM dropped")
    assert len(get_worklist(client)) == len(entries)
    for entry in entries:
        result = get_case(client, Path(entry["path"]).name)["result"]
        assert select_keys(result, entry["result"]) == entry["result"]


def test_run_serves_images(client):
    rows = get_worklist(client).values()
    status_codes = [client.get(f"pixels/{row['sha256']}").status_code for row in rows]
    assert status_codes == [200] * 6


@pytest.mark.parametrize("reading_id", range(2, 11))  # Reading 1 is superseded by reading 2.
def test_run_keeps_reading(client, reading_id):
    (stored,) = query_json_column(
        "v1", "reviews.sqlite", f"SELECT reading FROM readings WHERE id = {reading_id}"
    )
    expected = {key: stored[key] for key in ("grader", "mode", "category", "masks", "at")}
    case = get_case(client, Path(stored["path"]).name, stored["grader"], stored["mode"])
    assert case["own_reading"]["id"] == reading_id
    assert select_keys(case["own_reading"], expected) == expected


def test_run_keeps_dispute(client):
    disputed_names = [name for name, row in get_worklist(client).items() if row["is_disputed"]]
    assert disputed_names == ["3_left.jpg"]


def test_run_keeps_agreement(client):
    (agreement,) = client.get("agreement").json()
    assert agreement["graders"] == ["Ada", "Ben"]
    assert agreement["kappa"]["value"] == pytest.approx(1 / 7)
    assert agreement["dice"]["nv"]["value"] == pytest.approx(0.406, abs=0.01)


def test_run_accepts_reading(client):
    key = get_worklist(client)["synthetic_nv.dcm"]["key"]
    image_hash = get_case(client, "synthetic_nv.dcm")["sha256"]
    reading = {"grader": "Ada", "mode": "assisted", "category": "active_nv", "sha256": image_hash}
    client.post("readings", json=reading | {"key": key}).raise_for_status()
    assert get_case(client, "synthetic_nv.dcm")["own_reading"]["category"] == "active_nv"


def test_upload_key_is_stable(root):
    (upload_path,) = root.glob("run/dropped/*/4_left.jpg")
    with open_workbench(root / "run") as client:
        files = {"file": (upload_path.name, upload_path.read_bytes())}
        response = client.post("uploads", files=files)
    assert response.json()["key"] == upload_path.parent.name


def test_rescreening_keeps_readings(root):
    options = ("--masks", "--dicom", "--manifest", "manifest.csv", "--workers", "1")
    run_cli(root, "screen", "images", "--out", "run", *options)
    run_cli(root, "data", "import", "reviews", "run", "--out", "exported")
    patients = sorted(row["patient"] for row in read_rows(root / "run/results.csv"))
    assert patients == ["2", "3", "P1", "P1", "P7"]
    assert len(read_rows(root / "exported/labels.csv")) == 5


def test_export_matches_stored_dataset(root):
    run_cli(root, "data", "import", "reviews", "run", "--out", "exported")
    rows, expected_rows = (
        {row["image"]: row for row in read_rows(root / name / "labels.csv")}
        for name in ("exported", "reviews_dataset")
    )
    mask, expected_mask = (
        np.asarray(Image.open(next((root / name).glob("masks/nv/reviews/*.png"))))
        for name in ("exported", "reviews_dataset")
    )
    assert select_keys(rows, expected_rows) == expected_rows
    assert np.array_equal(mask, expected_mask)


def test_dataset_evaluates(root):
    pdrscan.evaluate(root / "reviews_dataset", root / "output", model=root / "model", split="train")
    rows = read_rows(root / "output/predictions.csv")
    metrics = read_json(root / "output/evaluation.json")["groups"]["all"]
    assert sorted(row["true_category"] for row in rows) == ["", "", "active_nv"]
    assert metrics["lesions"]["nv"]["dice"]["n"] == 1


def test_model_screens(root):
    pdrscan.screen_to_folder(root / "images/2_right.jpg", root / "output", model=root / "model")
    (row,) = read_rows(root / "output/results.csv")
    model_hash = read_json(root / "output/run.json")["model"]["sha256"]
    # The barely trained classifier predicts wide-field for this image, so it has no p_pdr.
    assert row["flag"] == "ungradable"
    assert "wide-field" in row["reason"]
    assert model_hash == read_json(root / "evaluation/evaluation.json")["model_sha256"]


def test_model_keeps_training_hashes(root):
    pdrscan.evaluate(root / "training_dataset", root / "output", model=root / "model", split="val")
    warnings = read_json(root / "output/evaluation.json")["cautions"]
    assert any("6 of" in warning for warning in warnings)


def test_model_fine_tunes(root):
    pdrscan.train(root / "training_dataset", root / "output", start_from=root / "model", epochs=1)
    weights = load_file(root / "output/weights.safetensors")
    stored_weights = load_file(root / "model/weights.safetensors")
    assert weights.keys() == stored_weights.keys()
    kernel_names = [name for name in weights if name.endswith(".weight")]
    assert max(np.abs(weights[name] - stored_weights[name]).max() for name in kernel_names) < 0.01


def test_evaluation_keeps_schema(root):
    pdrscan.evaluate(root / "training_dataset", root / "output", model=root / "model")
    assert_schema_kept(root / "evaluation", root / "output", "evaluation.json")


def test_study_keeps_schema(root):
    recipe_path = root / "recipe.toml"
    pdrscan.study(
        root / "training_dataset", root / "output", recipe=recipe_path, trials=2, epochs=1
    )
    expected_recipe = tomllib.loads(recipe_path.read_text())
    del expected_recipe["based_on"]
    expected_recipe["segmenter"]["epochs"] = expected_recipe["classifier"]["epochs"] = 1
    recipe = read_json(root / "output/study.json")["recipe"]
    assert select_keys(recipe, expected_recipe) == expected_recipe
    assert_schema_kept(root / "study", root / "output", "study.json")
