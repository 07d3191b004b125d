"""Losses for partial labels."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.training.data.class_targets import NOISY_HEADS

type HeadSizes = Mapping[str, int]

PIXEL_DIMENSIONS = (0, 2, 3)  # all but the channel


def compute_partial_label_loss(
    logits: Tensor, is_candidate: Tensor, label_noise: Tensor | None = None
) -> Tensor:
    """Return, per row, the negative log of the total probability of the candidate classes.

    With one candidate this is the cross-entropy, and with all classes it is zero.

    Args:
        logits: Shape (n, classes).
        is_candidate: Boolean, of the same shape.
        label_noise: Shape (n,). Added to the probability, so that the gradient vanishes for a
            label that the network finds far less likely than that.
    """
    log_likelihood = logits.where(is_candidate, -torch.inf).logsumexp(1) - logits.logsumexp(1)
    return -(log_likelihood if label_noise is None else log_likelihood.logaddexp(label_noise.log()))


def split_heads(logits: Tensor, head_sizes: HeadSizes) -> dict[str, Tensor]:
    """Return the columns of each head, from `logits` of shape (n, classes of all heads)."""
    return dict(zip(head_sizes, logits.split(list(head_sizes.values()), 1), strict=True))


def compute_head_losses(
    logits: Tensor, is_candidate: Tensor, label_noise: Tensor, head_sizes: HeadSizes
) -> dict[str, Tensor]:
    """Return each head's mean `compute_partial_label_loss`, with `label_noise` in `NOISY_HEADS`."""
    candidates = split_heads(is_candidate, head_sizes)
    return {
        head: compute_partial_label_loss(
            head_logits, candidates[head], label_noise if head in NOISY_HEADS else None
        ).mean()
        for head, head_logits in split_heads(logits, head_sizes).items()
    }


def compute_evidence_loss(logits: Tensor, targets: Tensor, cell_count: int) -> Tensor:
    """Return the multiple-instance loss of maps that have one label each.

    Args:
        logits: Shape (batch, maps, rows, columns).
        targets: Shape (batch, maps): a probability, or NaN where it is unknown.
        cell_count: The mean of this many of the highest cells is a map's score.
    """
    scores = logits.flatten(2).topk(cell_count).values.mean(2)
    is_known = targets.isfinite().float()
    return functional.binary_cross_entropy_with_logits(scores, targets.nan_to_num(), is_known)


def compute_consistency_loss(logits: Tensor, is_candidate: Tensor) -> Tensor:
    """Return the mean symmetric KL divergence between rows 2i and 2i + 1, two views of an image.

    A pair counts as zero if its targets differ, as they do when one view has a synthetic defect.
    """
    first, second = logits[::2].log_softmax(1), logits[1::2].log_softmax(1)
    divergence = ((first.exp() - second.exp()) * (first - second)).sum(1)
    has_equal_targets = (is_candidate[::2] == is_candidate[1::2]).all(1)
    return (divergence * has_equal_targets).mean()


def compute_pixel_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean binary cross-entropy of each channel.

    Args:
        logits: Shape (batch, channels, rows, columns).
        targets: The foreground fraction of each cell, of the same shape.
        weights: The labelled fraction of each cell, of the same shape.
    """
    losses = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    cells_per_image = weights[0, 0].numel()
    return losses.sum(PIXEL_DIMENSIONS) / weights.sum(PIXEL_DIMENSIONS).clamp(min=cells_per_image)


def compute_dice_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return 1 minus the soft Dice of each channel over the batch; 0 if it has no foreground.

    The arguments are those of `compute_pixel_cross_entropy`.
    """
    predictions = logits.sigmoid() * weights
    intersection = (predictions * targets).sum(PIXEL_DIMENSIONS)
    target_area = (targets * weights).sum(PIXEL_DIMENSIONS)
    dice = 2 * intersection / (predictions.sum(PIXEL_DIMENSIONS) + target_area + 1)
    return (1 - dice) * (target_area > 0)
