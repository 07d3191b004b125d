"""The classifier's heads, and the classes of each head that a sample's labels allow."""

from collections.abc import Sequence, Set

from pdrscan.core.labels import (
    CATEGORIES,
    GRADES,
    IMAGE_TYPES,
    PDR_SIGNS,
    QUALITY_DEFECTS,
    ImageType,
    Lesion,
    QualityDefect,
)
from pdrscan.datasets.labels import Sample
from pdrscan.model.spec import Head

type Heads = dict[str, tuple[str, ...]]  # head -> class names, in the order of the logits

ALL_HEADS: Heads = {
    Head.CATEGORY: CATEGORIES,
    Head.GRADABLE: ("yes", "no"),
    Head.QUALITY_DEFECT: QUALITY_DEFECTS,
    Head.IMAGE_TYPE: IMAGE_TYPES,
    Head.GRADE: GRADES,
}
NOISY_HEADS = (Head.CATEGORY, Head.GRADE)


def select_heads(
    classes: tuple[str, ...], samples: Sequence[Sample], *, extra_heads: bool
) -> Heads:
    """Return the heads of a new classifier.

    Args:
        classes: The data set's classes. Extra heads apply to `CATEGORIES` only.
        samples: The training split. Without a grade in it there is no grade head.
        extra_heads: Whether to add heads to the category head.
    """
    if not extra_heads or classes != CATEGORIES:
        return {Head.CATEGORY: classes}
    has_grades = any(sample.grade for sample in samples)
    return {head: names for head, names in ALL_HEADS.items() if has_grades or head != Head.GRADE}


def has_class_label(sample: Sample, classes: tuple[str, ...]) -> bool:
    """Return whether the labels of `sample` rule out any of `classes`."""
    return not all(sample.get_candidate_classes(classes))


def is_invisible_pdr(sample: Sample, annotated: Set[str], present: Set[str]) -> bool:
    """Return whether `sample` is labelled PDR though its masks show no sign: a likely error."""
    was_inspected = PDR_SIGNS - {Lesion.NV} <= annotated
    return bool(sample.has_pdr and was_inspected and PDR_SIGNS.isdisjoint(present))


def build_class_targets(
    sample: Sample, heads: Heads, image_type: ImageType, defect: QualityDefect | None = None
) -> list[bool]:
    """Return, per logit, whether the labels allow its class. An unlabelled head allows all.

    Args:
        sample: The labels.
        heads: The heads to build targets for.
        image_type: The disease labels of `sample` count only for `ImageType.STANDARD`.
        defect: A synthetic defect, which makes the image ungradable.
    """
    candidates: dict[str, Sequence[str]] = {Head.IMAGE_TYPE: [image_type], Head.GRADABLE: ["no"]}
    if image_type == ImageType.STANDARD:
        classes = heads[Head.CATEGORY]
        is_candidate = zip(classes, sample.get_candidate_classes(classes), strict=True)
        candidates[Head.CATEGORY] = [name for name, is_allowed in is_candidate if is_allowed]
        candidates[Head.GRADABLE] = {True: ["yes"], False: ["no"], None: ["yes", "no"]}[
            sample.is_gradable
        ]
        grades = [grade for grade in GRADES if sample.has_pdr in (None, grade == GRADES[-1])]
        candidates[Head.GRADE] = [sample.grade] if sample.grade else grades
    if defect:
        candidates |= {Head.GRADABLE: ["no"], Head.QUALITY_DEFECT: [defect]}
    return [name in candidates.get(head, names) for head, names in heads.items() for name in names]
