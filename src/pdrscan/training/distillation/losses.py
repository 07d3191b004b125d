"""Losses of the teacher and of the student."""

import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.core.labels import EVIDENCE_MAPS
from pdrscan.model.spec import Head
from pdrscan.training.distillation.sampler import Batch
from pdrscan.training.distillation.student import StudentOutputs
from pdrscan.training.distillation.tensor_ops import resize
from pdrscan.training.losses import (
    HeadSizes,
    compute_evidence_loss,
    compute_head_losses,
    split_heads,
)
from pdrscan.training.networks.teacher import TeacherOutputs

LABEL_WEIGHTS: dict[str, float] = {
    Head.CATEGORY: 1.0,
    Head.GRADABLE: 0.5,
    Head.QUALITY_DEFECT: 0.3,
    Head.IMAGE_TYPE: 0.5,
    Head.GRADE: 0.5,
}
DISTILLATION_WEIGHTS = {Head.CATEGORY: 2.0, Head.GRADABLE: 0.4, Head.GRADE: 1.0}
TEMPERATURE = 1.5
STUDENT_LABEL_WEIGHT = 0.5
PRESCREENER_WEIGHT = 0.6
FEATURE_WEIGHT = 1.5
EVIDENCE_WEIGHT = 0.5
EVIDENCE_CELL_COUNT = 8  # the highest cells of an evidence map give the image's score
MASK_LABEL_WEIGHT = 0.5  # against the teacher's map, where a mask label exists
MIN_DISC_AREA = 0.001  # of the crop; the prescreener must not clear an image with less


def compute_teacher_loss(
    outputs: TeacherOutputs, batch: Batch, head_sizes: HeadSizes, lesion_weights: Tensor
) -> Tensor:
    """Return the loss against the image labels and the masks."""
    map_losses = _compute_map_losses(outputs.map_logits, batch.map_targets, batch.map_weights)
    return _compute_label_loss(outputs.logits, batch, head_sizes) + map_losses @ lesion_weights


def compute_student_loss(
    outputs: StudentOutputs,
    teacher: TeacherOutputs,
    batch: Batch,
    head_sizes: HeadSizes,
    lesion_weights: Tensor,
) -> Tensor:
    """Return the loss against the labels and the teacher's logits, maps and features."""
    is_in_range = batch.is_in_range.float()
    teacher_logits = split_heads(teacher.logits, head_sizes)

    def compute_classification_loss(logits: Tensor) -> Tensor:
        student_logits = split_heads(logits, head_sizes)
        divergences = sum(
            weight * _compute_divergence(student_logits[head], teacher_logits[head])
            for head, weight in DISTILLATION_WEIGHTS.items()
        )
        label_loss = _compute_label_loss(logits, batch, head_sizes)
        return STUDENT_LABEL_WEIGHT * label_loss + (divergences * is_in_range).mean()

    lesion_logits, evidence_logits = outputs.map_logits.tensor_split([-len(EVIDENCE_MAPS)], 1)
    # The teacher's maps fill in every cell without a label, and soften the labelled ones.
    map_targets = torch.lerp(
        teacher.map_logits.sigmoid(), batch.map_targets, MASK_LABEL_WEIGHT * batch.map_weights
    )
    map_losses = _compute_map_losses(lesion_logits, map_targets, torch.ones_like(map_targets))

    grade_exceedance = 1 - teacher_logits[Head.GRADE].softmax(1).cumsum(1)[:, :-1]
    evidence_targets = grade_exceedance.clamp(0, 1).where(batch.is_in_range[:, None], torch.nan)
    evidence_loss = compute_evidence_loss(evidence_logits, evidence_targets, EVIDENCE_CELL_COUNT)

    features = teacher.features.float()
    features = features - features.mean((0, 2, 3), keepdim=True)
    similarities = [
        functional.cosine_similarity(projected.float(), resize(features, projected.shape[-1]))
        for projected in outputs.projected_features
    ]
    return (
        compute_classification_loss(outputs.logits)
        + PRESCREENER_WEIGHT * compute_classification_loss(outputs.prescreener_logits)
        + 2 * map_losses @ lesion_weights
        + EVIDENCE_WEIGHT * evidence_loss
        + FEATURE_WEIGHT * sum(1 - similarity.mean() for similarity in similarities)
    )


def compute_missing_disc_loss(
    prescreener_logits: Tensor, disc_logits: Tensor, head_sizes: HeadSizes
) -> Tensor:
    """Teach the prescreener to pass on an image in whose `disc_logits` map no disc shows.

    Screening looks for the disc in the segmenter's output, which the prescreener can skip.
    """
    is_disc_missing = (disc_logits > 0).float().mean((1, 2)) < MIN_DISC_AREA
    log_p_ungradable = split_heads(prescreener_logits, head_sizes)[Head.GRADABLE].log_softmax(1)
    return -(log_p_ungradable[:, 1] * is_disc_missing).mean()


def _compute_label_loss(logits: Tensor, batch: Batch, head_sizes: HeadSizes) -> Tensor:
    losses = compute_head_losses(logits, batch.candidate_classes, batch.label_noise, head_sizes)
    return torch.stack([LABEL_WEIGHTS[head] * loss for head, loss in losses.items()]).sum()


def _compute_divergence(student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    student, teacher = ((x / TEMPERATURE).log_softmax(1) for x in (student_logits, teacher_logits))
    return TEMPERATURE**2 * (teacher.exp() * (teacher - student)).sum(1)


def _compute_map_losses(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice per lesion. Squared sums keep Dice valid for soft targets."""
    cell_count, batch_axes = logits[0, 0].numel(), (0, 2, 3)
    errors = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    cross_entropy = (errors * weights).sum(batch_axes) / (weights.sum(batch_axes) + cell_count / 2)
    # Weighting by the inverse root of each mask's area keeps large lesions from dominating.
    areas = (targets * weights).sum((2, 3), keepdim=True)
    weights = weights * (areas + cell_count / 300).rsqrt()
    probabilities = logits.sigmoid()
    squared_error = ((probabilities - targets) ** 2 * weights).sum(batch_axes)
    squared_total = ((probabilities**2 + targets**2) * weights).sum(batch_axes)
    return 2 * cross_entropy + squared_error / (squared_total + 2) / 5
