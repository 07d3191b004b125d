import numpy as np
import pytest
import torch
from torch.nn import functional

from pdrscan.training.data.patch_dataset import build_segmentation_targets
from pdrscan.training.recipe import load_recipe, override_recipe
from pdrscan.training.tasks.segmentation import SegmentationTask


def validate_constant_logit(pipeline, logit, **settings):
    recipe = override_recipe(pipeline.recipe, {"segmenter": settings})
    task = SegmentationTask("test", [], pipeline.val, ["nv"], recipe, None)
    return task.validate(lambda _: torch.full((1, 1, 16, 16), logit), "cpu")


def test_loss_ignores_unlabelled_pixels():
    mask = np.array([[255, 127], [0, 0]], np.uint8).repeat(8, 0).repeat(8, 1)
    arrays = build_segmentation_targets({"nv": mask}, ["nv", "laser"], 2)
    batch = None, *(torch.from_numpy(array)[None] for array in arrays), None
    task = SegmentationTask("test", [], [], ["nv", "laser"], load_recipe("default"), None)
    logits = torch.zeros(1, 2, 2, 2, requires_grad=True)
    task.compute_loss(lambda _: logits, batch).backward()
    assert logits.grad[0, 0].sign().tolist() == [[-1, 0], [1, 1]]
    assert not logits.grad[0, 1].any()


def test_paper_loss_is_cross_entropy():
    logits, targets = torch.randn(2, 1, 4, 4), torch.rand(2, 1, 4, 4).round()
    task = SegmentationTask("test", [], [], ["nv"], load_recipe("paper"), None)
    loss = task.compute_loss(lambda _: logits, (None, targets, torch.ones_like(targets), None))
    expected = functional.binary_cross_entropy_with_logits(logits, targets).item()
    assert loss == pytest.approx(expected)


def test_full_mask_scores_as_empty_mask(pipeline):
    full_mask_metrics = validate_constant_logit(pipeline, 9.0)
    assert full_mask_metrics["nv"] > 0
    assert full_mask_metrics["score"] == validate_constant_logit(pipeline, -9.0)["score"]


def test_best_epoch_loss_scores_cross_entropy(pipeline):
    metrics = validate_constant_logit(pipeline, 0.0, best_epoch="loss", dice_loss=False)
    assert metrics["score"] == pytest.approx(-np.log(2))
