import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import PDRSCAN_COMMAND, make_dataset, read_csv, save_image, write_csv

import pdrscan

V1_STUDY = Path(__file__).parents[1] / "fixtures/v1/study"
# The classifier reads each tile at a quarter of its size, where the stripes average out.
RECIPE = """
frame_size = 128
preprocessing = "plain"
augmentation = "paper"
[segmenter]
network = "test_efficientnet"
pretrained = false
folds = 1
epochs = 6
mining_epochs = 0
draws_per_photograph = 2
batch_size = 8
learning_rate = 0.01
[classifier]
network = "test_efficientnet"
pretrained = false
size = 32
epochs = 8
batch_size = 8
learning_rate = 0.003
"""


NARROW_PAPER_RECIPE = """
based_on = "paper"
[segmenter]
googlenet_width = 0.1
[classifier]
googlenet_width = 0.1
"""
ALL_ARMS = ["baseline", "assisted", "brightened", "transferred", "all_maps"]


@pytest.fixture(scope="module")
def tile_directory(tmp_path_factory):
    """A non-retinal data set: every second tile has a square of fine stripes."""
    root, rng, rows = tmp_path_factory.mktemp("tiles"), np.random.default_rng(0), []
    stripes = np.indices((128, 128)).sum(axis=0) // 2 % 2 * 100 - 50
    for index in range(120):
        tile = rng.integers(-20, 20, (32, 32, 1)).repeat(4, 0).repeat(4, 1) + [170, 120, 90]
        if index % 2:
            mask = np.zeros((128, 128), np.uint8)
            top, left = 4 * rng.integers(6, 20, 2)
            mask[top : top + 24, left : left + 24] = 255
            tile += (stripes * (mask > 0))[..., None]
            save_image(mask, root / f"masks/stripes/{index}.png")
        save_image(tile.astype(np.uint8), root / f"images/{index}.png")
        rows.append(
            {
                "image": f"images/{index}.png",
                "category": ("plain", "striped")[index % 2],
                "split": ("train", "train", "train", "val", "test", "test")[index // 20],
            }
        )
    write_csv(root / "labels.csv", rows)
    (root / "recipe.toml").write_text(RECIPE)
    return root


@pytest.fixture(scope="module")
def study_directory(tile_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    summary = pdrscan.study(tile_directory, directory, recipe=tile_directory / "recipe.toml")
    assert summary == read_summary(directory)
    return directory


@pytest.fixture(scope="module")
def paper_study_directory(tmp_path_factory):
    root = make_dataset(tmp_path_factory.mktemp("dataset"))
    save_image(np.pad(np.full((40, 40), 255, np.uint8), 60), root / "masks/laser/1.png")
    (root / "images/4.png").write_text("unreadable, and without a category")
    (root / "recipe.toml").write_text(NARROW_PAPER_RECIPE)
    options = {"size": 64, "epochs": 2, "trials": 1, "limit": 24, "arms": ALL_ARMS[2:]}
    pdrscan.study(root, root / "study", recipe=root / "recipe.toml", **options)
    return root / "study"


def read_summary(directory):
    return json.loads((directory / "study.json").read_text())


def run_short_study(tile_directory, output_directory, **options):
    recipe_path = tile_directory / "recipe.toml"
    pdrscan.study(
        tile_directory, output_directory, recipe=recipe_path, epochs=1, limit=24, **options
    )
    return read_csv(output_directory / "predictions.csv")


def test_study_detects_benefit_of_map(study_directory):
    summary = read_summary(study_directory)
    assert min(summary["arms"]["assisted"]["accuracy"]) >= 0.9
    assert max(summary["arms"]["baseline"]["accuracy"]) <= 0.75
    assert summary["t_test"]["p"] < 0.05
    assert summary["against_baseline"]["assisted"]["accuracy"]["difference"]["low"] > 0
    assert summary["segmenter"]["lesions"]["stripes"]["dice"]["value"] > 0.6


def test_predictions_match_summary(study_directory):
    rows = read_csv(study_directory / "predictions.csv")
    trial_rows = [row for row in rows if (row["arm"], row["trial"]) == ("baseline", "2")]
    accuracy = np.mean([row["label"] == row["predicted"] for row in trial_rows])
    assert accuracy == read_summary(study_directory)["arms"]["baseline"]["accuracy"][1]


def test_report_of_custom_classes_omits_paper(study_directory, page):
    page.open((study_directory / "report.html").as_uri())
    assert "The map helps" in page.get_text("body")
    assert "paper" not in page.get_text("body").lower()
    assert page.evaluate("return [...document.images].every(image => image.naturalWidth > 0)")


def test_report_compares_with_paper(paper_study_directory, page):
    page.open((paper_study_directory / "report.html").as_uri())
    text = page.get_text("body")
    assert "frame size 64 in place of 512" in text
    assert "class-balanced subset" in text
    assert "always no_nv" in text
    assert "0.877" in text


def test_each_arm_gives_distinct_predictions(paper_study_directory):
    rows = read_csv(paper_study_directory / "predictions.csv")
    scores = {arm: tuple(row["p_no_nv"] for row in rows if row["arm"] == arm) for arm in ALL_ARMS}
    assert list(read_summary(paper_study_directory)["arms"]) == ALL_ARMS
    assert len(set(scores.values())) == len(ALL_ARMS)


def test_study_resumes_and_follows_seed(tile_directory, tmp_path):
    run_short_study(tile_directory, tmp_path / "resumed", trials=1)
    checkpoint_paths = list(tmp_path.glob("resumed/work/*/checkpoint.pt"))
    modification_times = [path.stat().st_mtime_ns for path in checkpoint_paths]
    resumed = run_short_study(tile_directory, tmp_path / "resumed", trials=2)
    assert len(checkpoint_paths) == 3
    assert [path.stat().st_mtime_ns for path in checkpoint_paths] == modification_times
    assert resumed == run_short_study(tile_directory, tmp_path / "fresh", trials=2)
    assert resumed != run_short_study(tile_directory, tmp_path / "other", trials=2, seed=5)


@pytest.mark.parametrize("name", ["report.html", "predictions.csv", "data-check.html"])
def test_study_refuses_to_overwrite_user_file(cli, tile_directory, tmp_path, name):
    (tmp_path / name).write_text("user data")
    result = cli("study", tile_directory, "--out", tmp_path)
    assert result.exit_code == 2
    assert "would be overwritten" in result.output
    assert (tmp_path / name).read_text() == "user data"


def test_study_adopts_version_1_output(tile_directory, tmp_path):
    output_directory = shutil.copytree(V1_STUDY, tmp_path / "study")
    user_path = save_image(np.zeros((1, 1), np.uint8), output_directory / "work/frames/user.png")
    run_short_study(tile_directory, output_directory, trials=1)
    assert read_summary(output_directory)["classes"] == ["plain", "striped"]
    assert list(user_path.parent.iterdir()) == [user_path]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--arms", "brighter"), "got 'brighter'"),
        (("--recipe", "distilled"), "does not support"),
        (("--paper-cohort", "eyepacs"), "no gradable no_nv image"),
    ],
)
def test_study_rejects_invalid_option(cli, tile_directory, options, expected_message):
    result = cli("study", tile_directory, "--out", "study", *options)
    assert result.exit_code == 2
    assert expected_message in result.output


def test_single_slurm_task_trains_on_two_devices(tile_directory, tmp_path):
    options = "--recipe", tile_directory / "recipe.toml", "--devices", "2", "--trials", "1"
    slurm_variables = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "study", "SLURM_PROCID": "0"}
    process = subprocess.run(
        [*PDRSCAN_COMMAND, "study", tile_directory, "--out", tmp_path, *options],
        env=os.environ | slurm_variables,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert process.returncode == 0, process.stderr
    assert "Starting with 2 processes" in process.stderr
    assert read_summary(tmp_path)["arms"]["assisted"]["accuracy"][0] >= 0.9
