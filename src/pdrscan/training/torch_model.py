"""Screening's inference path on PyTorch networks, without exporting them."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import nn

from pdrscan.core.arrays import FloatArray
from pdrscan.model.batching import Network, NetworkInputs
from pdrscan.model.runtime import Model
from pdrscan.model.spec import ModelSpec
from pdrscan.utils.filesystem import write_atomically


class TorchModel(Model):
    """A `Model` whose networks run in PyTorch, on the device that holds them.

    Args:
        segmenter: Returns map logits.
        classifier: Reads an image and the maps in `spec.classifier_maps`.
        spec: Describes both.
        cache_directory: Keeps the maps of each input, for other models with the same `segmenter`.
    """

    def __init__(
        self, segmenter: nn.Module, classifier: nn.Module, spec: ModelSpec, cache_directory: Path
    ):
        self.directory, self.spec = cache_directory, spec
        run_segmenter = _wrap_network(nn.Sequential(segmenter, nn.Sigmoid()))
        self._segmenter = _cache_outputs(run_segmenter, cache_directory)
        self._classifier = _wrap_network(classifier)
        self._prescreener = None


def _cache_outputs(network: Network, directory: Path) -> Network:
    def run_cached(inputs: NetworkInputs) -> FloatArray:
        path = directory / f"{hashlib.sha256(inputs['picture'].tobytes()).hexdigest()}.npy"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, network(inputs))
        return np.asarray(np.load(path))

    return run_cached


def _wrap_network(network: nn.Module) -> Network:
    device = next(network.eval().parameters()).device

    @torch.no_grad()
    def run_network(inputs: NetworkInputs) -> FloatArray:
        tensors = (torch.from_numpy(array).to(device) for array in inputs.values())
        return np.asarray(network(*tensors).cpu().contiguous())

    return run_network
