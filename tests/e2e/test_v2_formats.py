"""Files stored by release 0.2.0 open whole. See `tests/fixtures/v2/README.md`."""

from pathlib import Path

import pytest
from format_helpers import (
    FIXTURE_DIRECTORY,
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
from safetensors.numpy import load_file

import pdrscan

STORED_DIRECTORY = FIXTURE_DIRECTORY / "v2"


@pytest.fixture
def root(tmp_path):
    return copy_fixtures("v2", tmp_path / "v2")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    root = copy_fixtures("v2", tmp_path_factory.mktemp("workbench") / "v2")
    with open_workbench(root / "run") as client:
        yield client


def test_run_keeps_results(client):
    entries = query_json_column("v2", "run.sqlite", "SELECT entry FROM entries")
    assert len(get_worklist(client)) == len(entries) == 6
    for entry in entries:
        result = get_case(client, Path(entry["path"]).name)["result"]
        expected = {
            key: entry["result"][key] for key in ("flag", "p_pdr", "p_referable", "outlines")
        }
        assert select_keys(result, expected) == expected


@pytest.mark.parametrize("reading_id", range(1, 6))
def test_run_keeps_reading(client, reading_id):
    query = f"SELECT reading FROM readings WHERE id = {reading_id}"
    (stored,) = query_json_column("v2", "reviews.sqlite", query)
    expected = {key: stored[key] for key in ("category", "grade", "comment", "masks", "at")}
    case = get_case(client, Path(stored["path"]).name, stored["grader"], stored["mode"])
    assert select_keys(case["own_reading"], expected) == expected


def test_run_keeps_withdrawal(client):
    assert not get_worklist(client)["3_left.jpg"]["own_category"]


def test_rescreening_keeps_manifest_and_decisions(root):
    run_cli(root, "screen", "images", "--out", "run", "--masks", "--dicom", "--workers", "1")
    rows = read_rows(root / "run/referrals.csv")
    exams = {(row["patient"], row["date"]): row for row in rows}
    assert exams.keys() == {("P7", ""), ("P1", "2026-11-20"), ("P1", "2025-10-21"), ("4", "")}
    assert exams["P7", ""]["decided_by"] == "Ada"
    assert exams["P1", "2025-10-21"]["right_grade"] == "3"


@pytest.mark.parametrize("output_name", ["reviews_dataset", "new_dataset"])
def test_export_matches_stored_dataset(root, output_name):
    run_cli(root, "data", "import", "reviews", "run", "--out", output_name)
    rows, expected_rows = (
        {row["image"]: row for row in read_rows(directory / "labels.csv")}
        for directory in (root / output_name, STORED_DIRECTORY / "reviews_dataset")
    )
    assert len(rows) == 3
    assert select_keys(rows, expected_rows) == expected_rows


def test_model_keeps_spec(root):
    stored = read_json(root / "model/model.json")
    del stored["format_version"]
    spec = pdrscan.Model(root / "model").spec.model_dump(mode="json")
    assert select_keys(spec, stored) == stored


def test_model_fine_tunes(root):
    dataset = FIXTURE_DIRECTORY / "v1/training_dataset"
    pdrscan.train(dataset, root / "output", start_from=root / "model", epochs=1)
    weights, stored_weights = (
        load_file(root / name / "weights.safetensors") for name in ("output", "model")
    )
    assert weights.keys() == stored_weights.keys()
    kernel_names = [name for name in weights if name.endswith(".weight")]
    assert max(abs(weights[name] - stored_weights[name]).max() for name in kernel_names) < 0.01
