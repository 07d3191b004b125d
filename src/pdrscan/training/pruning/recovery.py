"""Pruning a trained network, then training it to reproduce the unpruned network's logits."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pdrscan.core.arrays import FloatArray
from pdrscan.training.context import TrainingContext
from pdrscan.training.data.sampling import SeededDataset
from pdrscan.training.networks.block_width import find_blocks, match_block_widths
from pdrscan.training.pruning.channels import compute_output_weights, prune_channels
from pdrscan.training.recipe import PruningSettings, Stage
from pdrscan.training.tasks.classification import ClassificationTask
from pdrscan.training.tasks.segmentation import SegmentationTask
from pdrscan.training.trainer import train_network
from pdrscan.utils.filesystem import write_atomically
from pdrscan.utils.hashing import compute_key

INITIAL_WEIGHTS_FILE = "pruned.pt"
MAX_MEASURED_BATCHES, VALIDATION_BATCHES = 32, 4
EPOCH_COUNT = 2
LR_FACTOR = 0.2
MEASUREMENT_SEED, VALIDATION_SEED, TRAINING_SEED = 1001, 1002, 1003

type SourceTask = SegmentationTask | ClassificationTask


def prune_network(
    network: nn.Module,
    network_directory: Path,
    task: SourceTask,
    stage: Stage,
    settings: PruningSettings,
    context: TrainingContext,
) -> nn.Module:
    """Return a pruned copy of `network`, or `network` itself if it has no prunable block.

    Args:
        network: Trained, and in evaluation mode. Only inverted residual blocks are pruned.
        network_directory: Holds its checkpoint.
        task: Provides training images, whose labels are not used.
        stage: The schedule that trained `network`.
        settings: How much to remove.
        context: The devices and the work directory. Every process must call this function.
    """
    if not find_blocks(network):
        return network
    key = compute_key(network_directory.name, settings.model_dump())
    directory = context.directory / f"pruning-{key}"
    weights_path = directory / INITIAL_WEIGHTS_FILE
    device = context.fabric.device
    if context.fabric.is_global_zero and not weights_path.exists():
        count = min(settings.steps, MAX_MEASURED_BATCHES)
        batches = _sample_inputs(task, stage.batch_size, count, MEASUREMENT_SEED, device)
        title = f"{task.name} pruning, measuring"
        pruned = prune_channels(network, context.progress(batches, title, count), settings.fraction)
        with write_atomically(weights_path) as temporary_path:
            torch.save(pruned.state_dict(), temporary_path)
    context.fabric.barrier()
    initial_weights = torch.load(weights_path, map_location="cpu", weights_only=True)
    recovery = RecoveryTask(network, initial_weights, task, stage.batch_size, settings.steps)
    schedule = {
        "epochs": EPOCH_COUNT,
        "draws_per_photograph": 1 / EPOCH_COUNT,
        "learning_rate": stage.learning_rate * LR_FACTOR,
        "new_layer_rate": 1,
        "weight_decay": 0,
        "fine_tuning": True,
        "best_epoch": "score",
    }
    return train_network(
        recovery, stage.model_copy(update=schedule), TRAINING_SEED, directory, context
    )


class RecoveryTask:
    """Implements `trainer.Task`: the pruned network learns the logits of `teacher`."""

    def __init__(
        self,
        teacher: nn.Module,
        initial_weights: dict[str, Tensor],
        task: SourceTask,
        batch_size: int,
        step_count: int,
    ):
        self.teacher, self.initial_weights = teacher, initial_weights
        self.task, self.batch_size = task, batch_size
        self.name, self.image_count = f"{task.name} pruning", step_count * batch_size

    def build_network(self) -> nn.Module:
        network = copy.deepcopy(self.teacher).requires_grad_()
        match_block_widths(network, self.initial_weights)
        network.load_state_dict(self.initial_weights)
        for module in network.modules():
            if isinstance(module, nn.Dropout | nn.Dropout2d):
                module.p = 0
        return network

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        return self.task.get_sample(index, rng)

    def compute_loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        return self._compute_error(network, self.task.get_inputs(batch))

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the error on samples that are augmented with another seed."""
        batches = _sample_inputs(
            self.task, self.batch_size, VALIDATION_BATCHES, VALIDATION_SEED, device
        )
        loss = float(np.mean([self._compute_error(network, inputs).item() for inputs in batches]))
        return {"score": -loss, "loss": loss}

    def _compute_error(self, network: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
        """Return the weighted mean squared error of the logits."""
        with torch.no_grad():
            targets: Tensor = self.teacher(*inputs).float()
        logits: Tensor = network(*inputs).float()
        weights = compute_output_weights(logits.maximum(targets))
        return (weights * (logits - targets).square()).sum() / logits.shape[1]


def _sample_inputs(
    task: SourceTask, batch_size: int, batch_count: int, seed: int, device: torch.device
) -> Iterator[list[Tensor]]:
    """Yield the network's arguments for `batch_count` batches of `task`."""
    dataset = SeededDataset(task.get_sample, range(batch_count * batch_size), seed)
    for batch in DataLoader(dataset, batch_size):
        yield [tensor.to(device) for tensor in task.get_inputs(batch)]
