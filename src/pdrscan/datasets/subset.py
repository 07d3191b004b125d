"""Class-balanced subsampling of a data set."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, zip_longest

from pdrscan.core.labels import SPLITS
from pdrscan.datasets.dataset import Dataset
from pdrscan.utils.hashing import compute_key


def select_balanced_subset(dataset: Dataset, limit: int) -> Dataset:
    """Select samples that have a category, with the classes as balanced as possible.

    Args:
        dataset: The data set.
        limit: The approximate number of samples. Each split keeps its fraction, and at least one
            sample of each of its classes.

    Returns:
        The data set with only the selected samples.
    """
    candidates = [sample for sample in dataset.samples if sample.category]
    candidates.sort(key=lambda sample: compute_key(sample.image))
    selected = set()
    for split in SPLITS:
        samples_by_class = defaultdict(list)
        for sample in candidates:
            if sample.split == split:
                samples_by_class[sample.category].append(sample)
        interleaved = list(filter(None, chain(*zip_longest(*samples_by_class.values()))))
        target_count = round(limit * len(interleaved) / (len(candidates) or 1))
        selected.update(interleaved[: max(len(samples_by_class), target_count)])
    samples = tuple(sample for sample in dataset.samples if sample in selected)
    return replace(dataset, samples=samples)
