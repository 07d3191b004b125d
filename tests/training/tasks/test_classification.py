import pytest
import torch
from torch.nn import functional

from pdrscan.core.labels import CATEGORIES
from pdrscan.training.data.map_store import ProbabilityMapStore
from pdrscan.training.recipe import load_recipe, override_recipe
from pdrscan.training.tasks.classification import ClassificationTask

PAPER = load_recipe("paper")
TWO_VIEW_RECIPE = override_recipe(load_recipe("default"), {"classifier": {"extra_heads": False}})
PDR_TARGETS = [False, True, False, True]


def create_task(recipe, val=()):
    return ClassificationTask("test", [], val, CATEGORIES, ProbabilityMapStore((), {}), recipe)


def compute_two_view_loss(predicted_labels, targets):
    batch = torch.zeros(1, 2), torch.zeros(1, 2), torch.tensor([targets]), torch.zeros(1, 2)
    logits = 20 * torch.eye(4)[predicted_labels]
    return create_task(TWO_VIEW_RECIPE).compute_loss(lambda *_: logits, batch).item()


def test_partial_label_accepts_each_candidate():
    losses = [compute_two_view_loss([label, label], [PDR_TARGETS] * 2) for label in range(4)]
    assert [loss < 1e-4 for loss in losses] == PDR_TARGETS


def test_consistency_applies_to_equal_targets_only():
    assert compute_two_view_loss([1, 3], [PDR_TARGETS, PDR_TARGETS]) > 1
    assert compute_two_view_loss([1, 3], [PDR_TARGETS, [True] * 4]) < 1e-4


def test_paper_loss_is_cross_entropy():
    logits, labels, unused = torch.randn(6, 4), torch.arange(6) % 4, torch.zeros(6, 1)
    batch = unused, unused, torch.eye(4)[labels, None] > 0, torch.zeros(6, 1)
    loss = create_task(PAPER).compute_loss(lambda *_: logits, batch)
    assert loss == pytest.approx(functional.cross_entropy(logits, labels).item())


@pytest.mark.parametrize(
    ("best_epoch", "auc", "loss_weight"), [("loss", 0, 1), ("score", 0.5, 0.1)]
)
def test_validation_score_follows_best_epoch(pipeline, best_epoch, auc, loss_weight):
    recipe = override_recipe(pipeline.recipe, {"classifier": {"best_epoch": best_epoch}})
    metrics = create_task(recipe, pipeline.val).validate(lambda _: torch.zeros(1, 4), "cpu")
    assert metrics["loss"] > 1
    assert metrics["score"] == pytest.approx(auc - loss_weight * metrics["loss"])
