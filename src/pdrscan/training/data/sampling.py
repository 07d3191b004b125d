"""Deterministic sampling: a sample depends on the seed and its index alone."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import numpy as np
from torch.utils.data import Dataset

from pdrscan.core.arrays import FloatArray, IntArray

type SampleGetter = Callable[[int, np.random.Generator], tuple[FloatArray, ...]]


class SeededDataset(Dataset[tuple[FloatArray, ...]]):
    """Seeds each sample separately, so that workers and restarts do not change it."""

    def __init__(self, get_sample: SampleGetter, indices: Sequence[int], seed: int):
        self.get_sample, self.indices, self.seed = get_sample, indices, seed

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> tuple[FloatArray, ...]:
        index = self.indices[position]
        return self.get_sample(index, np.random.default_rng([self.seed, index]))


class GroupBalancedSampler:
    """Oversamples small groups. With source and label as the group, cameras predict labels less.

    Args:
        groups: The group of each item.
        balance: 0 samples items uniformly, and 1 samples each group equally often.
    """

    def __init__(self, groups: Sequence[Hashable], balance: float):
        group_sizes = Counter(groups)
        self._cumulative_weights = np.cumsum([group_sizes[group] ** -balance for group in groups])

    def sample_index(self, rng: np.random.Generator) -> int:
        position = rng.uniform(0, self._cumulative_weights[-1])
        return int(self._cumulative_weights.searchsorted(position))


def get_shuffled_index(index: int, count: int, seed: int) -> int:
    """Return element `index` of an endless sequence of permutations of `range(count)`."""
    cycle, position = divmod(index, count)
    return int(_generate_permutation(count, seed, cycle)[position])


@lru_cache(2)
def _generate_permutation(count: int, seed: int, cycle: int) -> IntArray:
    return np.random.default_rng([seed, cycle]).permutation(count)
