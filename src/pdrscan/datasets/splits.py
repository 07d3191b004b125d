"""Stratified splitting by patient."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from pdrscan.core.labels import SPLITS, format_yes_no
from pdrscan.datasets.labels import Sample
from pdrscan.utils.hashing import compute_key

SPLIT_FRACTIONS = (0.75, 0.08, 0.17)  # the paper's train, val and test fractions


def get_label_stratum(sample: Sample) -> str:
    """Return the sample's category, or else its `pdr` cell."""
    return sample.category or format_yes_no(sample.has_pdr)


def split_by_patient(
    samples: Sequence[Sample],
    fractions: Sequence[float],
    stratum: Callable[[Sample], str] = get_label_stratum,
    initial_sizes: Sequence[int] = (),
) -> list[list[Sample]]:
    """Partition samples so that no patient is in two parts, independently of the row order.

    Args:
        samples: The samples.
        fractions: The target size of each part.
        stratum: The label that each part should have in equal proportion; "" if unknown.
        initial_sizes: The number of images that each part already has elsewhere.

    Returns:
        One list per fraction, in the order of `samples`.
    """
    samples_by_patient = defaultdict(list)
    for sample in samples:
        samples_by_patient[sample.patient].append(sample)
    patients_by_stratum = defaultdict(list)
    for patient in sorted(samples_by_patient, key=compute_key):
        labels = filter(None, map(stratum, samples_by_patient[patient]))
        patients_by_stratum[min(labels, default="")].append(patient)

    part_by_patient = {}
    sizes = list(initial_sizes or [0] * len(fractions))
    part_indices = range(len(fractions))
    # Stratum by stratum, each patient goes to the part that is furthest below its target size.
    for label in sorted(patients_by_stratum):
        for patient in patients_by_stratum[label]:
            part = min(part_indices, key=lambda index: (sizes[index] + 0.5) / fractions[index])
            part_by_patient[patient] = part
            sizes[part] += len(samples_by_patient[patient])
    return [
        [sample for sample in samples if part_by_patient[sample.patient] == part]
        for part in part_indices
    ]


def assign_missing_splits(
    samples: Sequence[Sample],
    fractions: Sequence[float] = SPLIT_FRACTIONS,
    initial_sizes: Sequence[int] = (),
) -> list[Sample]:
    """Give each sample without a split its patient's, and partition the remaining patients.

    Args:
        samples: The samples.
        fractions: The target sizes of train, val and test.
        initial_sizes: As for `split_by_patient`.

    Returns:
        The samples in their order, each with a split.
    """
    splits_by_patient = {sample.patient: sample.split for sample in samples if sample.split}
    unassigned = [sample for sample in samples if sample.patient not in splits_by_patient]
    parts = split_by_patient(unassigned, fractions, initial_sizes=initial_sizes)
    for split, part in zip(SPLITS, parts, strict=True):
        splits_by_patient.update((sample.patient, split) for sample in part)
    return [
        sample if sample.split else replace(sample, split=splits_by_patient[sample.patient])
        for sample in samples
    ]
