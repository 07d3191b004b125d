"""A segmenter's probability maps of the training crops, on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdrscan.core.arrays import ProbabilityMap
from pdrscan.training.data.cache import CachedCrop

type MapPaths = dict[Path, Path]  # a crop's cache directory -> the file of its maps


@dataclass(frozen=True)
class ProbabilityMapStore:
    """Probability maps on disk, one channel per name in `outputs`."""

    outputs: tuple[str, ...]
    map_paths: MapPaths

    def load_maps(self, crop: CachedCrop, names: Sequence[str]) -> ProbabilityMap:
        """Return the maps of `crop`, of shape (len(names), size, size)."""
        if not names:
            return np.zeros((0, 1, 1), np.float32)
        channels = [self.outputs.index(name) for name in names]
        return np.asarray(np.load(self.map_paths[crop.directory])[channels], np.float32)

    def get_segmenter_id(self, crop: CachedCrop) -> str:
        """Return the directory name of the segmenter that predicted the maps of `crop`."""
        return self.map_paths[crop.directory].parents[1].name if self.map_paths else ""
