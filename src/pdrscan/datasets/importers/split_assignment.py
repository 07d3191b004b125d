"""Splits for imported rows, such that no patient and no photograph is in two of them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from pdrscan.core.labels import SPLITS, Split
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.splits import assign_missing_splits, split_by_patient

logger = logging.getLogger(__name__)

VAL_FRACTION = 0.1  # of the makers' training set, where they have no val split


def assign_import_splits(
    samples: Sequence[Sample],
    existing_samples: Sequence[Sample],
    duplicate_pairs: Iterable[tuple[Sample, Sample]],
    fractions: Sequence[float],
) -> list[Split]:
    """Return the split of each of `samples`.

    Rows that share a patient or a photograph form a group. A group takes the split of its
    existing rows, else its stated one, else an assigned one. If it has several, it goes to train,
    which cannot inflate a test score.

    Args:
        samples: The new rows, with the splits that their source states.
        existing_samples: The data set's rows, which keep their splits.
        duplicate_pairs: Rows of either kind that show the same photograph.
        fractions: The target sizes of train, val and test for groups with no split.
    """
    groups = DisjointSet(sample.patient for sample in (*samples, *existing_samples))
    for first, second in duplicate_pairs:
        groups.merge(first.patient, second.patient)
    existing_splits = _collect_splits(existing_samples, groups)
    splits = _collect_splits(samples, groups) | existing_splits
    grouped_samples = [
        replace(
            sample, patient=groups[sample.patient], split=splits.get(groups[sample.patient], "")
        )
        for sample in samples
    ]
    moved = [
        old
        for old, new in zip(samples, grouped_samples, strict=True)
        if old.split not in ("", new.split)
    ]
    if moved:
        logger.warning(
            "%d images, such as %s, leave their stated split for that of their patient or copy",
            len(moved),
            moved[0].image,
        )
    # Counting earlier imports lets a series of small ones fill val and test too.
    source_splits = [item.split for item in existing_samples if item.source == samples[0].source]
    initial_sizes = [source_splits.count(split) for split in SPLITS]
    assigned_samples = assign_missing_splits(grouped_samples, fractions, initial_sizes)
    val_samples = set()
    if all(sample.split != Split.VAL for sample in grouped_samples):
        stated_train_samples = [
            sample
            for sample in grouped_samples
            if sample.split == Split.TRAIN and sample.patient not in existing_splits
        ]
        val_samples = set(
            split_by_patient(stated_train_samples, [1 - VAL_FRACTION, VAL_FRACTION])[1]
        )
    return [Split.VAL if item in val_samples else Split(item.split) for item in assigned_samples]


def _collect_splits(samples: Iterable[Sample], groups: DisjointSet) -> dict[str, Split]:
    splits_by_group = defaultdict(set)
    for sample in samples:
        if sample.split:
            splits_by_group[groups[sample.patient]].add(sample.split)
    return {
        group: splits.pop() if len(splits) == 1 else Split.TRAIN
        for group, splits in splits_by_group.items()
    }
