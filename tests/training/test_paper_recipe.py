"""The schedule and the data of `--recipe paper`, pinned to the paper and its code, FirstAid."""

import numpy as np
import pytest
import torch
from helpers import make_fundus_image, save_image, write_csv
from timm.optim.rmsprop_tf import RMSpropTF

from pdrscan.datasets.dataset import open_dataset
from pdrscan.training.context import create_training_context
from pdrscan.training.pipeline import TrainingPipeline
from pdrscan.training.recipe import load_recipe, scale_recipe
from pdrscan.training.trainer import compute_lr_factor, create_optimizer
from pdrscan.utils.progress import disable_progress

PAPER = load_recipe("paper")
GRADABLE_COUNT = 250


@pytest.fixture(scope="module")
def paper_pipeline(tmp_path_factory):
    """Every fifth image has an `nv` mask, every fifth an `irma` mask, and ten are ungradable."""
    root, rows = tmp_path_factory.mktemp("dataset"), []
    mask = np.pad(np.full((20, 20), 255, np.uint8), 22)
    for index in range(GRADABLE_COUNT + 10):
        name = f"{index}.png"
        save_image(make_fundus_image(index, 64), root / "images" / name)
        if index % 5 < 2:
            save_image(mask, root / "masks" / ("nv", "irma")[index % 5] / name)
        is_gradable = index < GRADABLE_COUNT
        rows.append({"image": f"images/{name}", "pdr": index % 2, "gradable": int(is_gradable)})
    write_csv(root / "labels.csv", rows)
    with create_training_context(root / "work", 1, 1, disable_progress) as context:
        return TrainingPipeline(open_dataset(root), scale_recipe(PAPER, 1, 64), context)


@pytest.mark.parametrize("stage", PAPER.stages.values(), ids=PAPER.stages)
def test_stage_settings(stage):
    expected = {
        "size": 512,
        "epochs": 300,
        "batch_size": 12,
        "dropout": 0.5,
        "pretrained": False,
        "best_epoch": "loss",
        "googlenet_variant": "firstaid",
    }
    assert stage.model_dump(include=set(expected)) == expected


@pytest.mark.parametrize("stage", PAPER.stages.values(), ids=PAPER.stages)
def test_optimizer_and_decay(stage):
    optimizer = create_optimizer(torch.nn.Linear(1, 1), stage)
    assert isinstance(optimizer, RMSpropTF)
    assert {group["peak_rate"] for group in optimizer.param_groups} == {0.001}
    assert {group["weight_decay"] for group in optimizer.param_groups} == {1e-7}
    assert [compute_lr_factor(stage, step, 10) for step in (0, 9, 10, 25)] == [1, 1, 0.99, 0.99**2]


def test_classifier_trains_on_75_percent_of_gradable_images(paper_pipeline):
    assert all(crop.sample.is_gradable for crop in paper_pipeline.train)
    assert len(paper_pipeline.train) == pytest.approx(0.75 * GRADABLE_COUNT, abs=4)


def test_segmenter_uses_60_percent_without_folds(paper_pipeline):
    cross_validation = paper_pipeline.cross_validation
    assert len(cross_validation.train) == 144
    assert len(cross_validation.val) == 6
    assert {*cross_validation.train, *cross_validation.val} <= set(paper_pipeline.train)
    assert cross_validation.get_folds() == []


def test_irma_counts_as_nv(paper_pipeline):
    for crop in paper_pipeline.train:
        has_mask = int(crop.sample.path.stem) % 5 < 2
        assert ("nv" in crop.present_lesions) == has_mask
