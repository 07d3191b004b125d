"""The training loop: seeded, resumable at each epoch, and keeping the best validation epoch."""

import copy
import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from lightning.fabric import Fabric
from timm.optim.rmsprop_tf import RMSpropTF
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pdrscan.core.arrays import FloatArray
from pdrscan.core.errors import RecipeError
from pdrscan.training.context import TrainingContext
from pdrscan.training.data.sampling import SeededDataset
from pdrscan.training.recipe import GOOGLENET, Stage
from pdrscan.utils.executors import count_usable_cores
from pdrscan.utils.filesystem import write_atomically

logger = logging.getLogger(__name__)

CHECKPOINT_FILE = "checkpoint.pt"
MAX_LOADER_WORKERS = 12
WARMUP_FRACTION = 0.04


class Task(Protocol):
    """A network with its training samples, loss and validation."""

    name: str
    image_count: int

    def build_network(self) -> nn.Module: ...

    def get_sample(self, index: int, rng: np.random.Generator) -> tuple[FloatArray, ...]: ...

    def compute_loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor: ...

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return validation metrics. The epoch with the highest `score` is kept."""


def train_network(
    task: Task, stage: Stage, seed: int, checkpoint_directory: Path, context: TrainingContext
) -> nn.Module:
    """Train a network, resuming from its checkpoint if there is one.

    Args:
        task: What to train.
        stage: The schedule.
        seed: Determines the initial weights, the samples and dropout.
        checkpoint_directory: Must be specific to `task`, `stage` and `seed`.
        context: The devices.

    Returns:
        The network with the weights of its best epoch, in evaluation mode.
    """
    checkpoint_path, fabric = checkpoint_directory / CHECKPOINT_FILE, context.fabric
    torch.manual_seed(seed)
    network = task.build_network().to(memory_format=torch.channels_last)
    if not task.image_count:
        return fabric.to_device(network.eval())
    frozen_modules = _get_frozen_modules(network, stage).requires_grad_(False)
    optimizer = create_optimizer(network, stage)
    fabric_network, fabric_optimizer = fabric.setup(network, optimizer)
    state: dict[str, Any] = {"epochs_done": 0}
    if checkpoint_path.exists():
        state = _load_checkpoint(checkpoint_path)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimiser"])
        logger.info(
            "%s: %d of %d epochs already done", task.name, state["epochs_done"], stage.epochs
        )
    elif stage.fine_tuning:
        # The initial weights are a candidate, so fine-tuning cannot lower the validation score.
        _update_best_checkpoint(state, network, _validate_network(task, network, fabric))

    global_batch_size = stage.batch_size * fabric.world_size
    step_count = math.ceil(task.image_count * stage.draws_per_photograph / global_batch_size)
    samples_per_epoch = step_count * global_batch_size
    for epoch in range(state["epochs_done"], stage.epochs):
        torch.manual_seed(seed * 100_003 + epoch)
        epoch_indices = range(epoch * samples_per_epoch, (epoch + 1) * samples_per_epoch)
        dataset = SeededDataset(task.get_sample, context.get_shard(epoch_indices), seed)
        title = f"{task.name}, epoch {epoch + 1}/{stage.epochs}"
        batches = context.progress(_create_loader(dataset, stage, fabric), title, step_count)
        fabric_network.train()
        frozen_modules.eval()
        if stage.fine_tuning:
            _freeze_running_statistics(network)
        total_loss = 0.0
        for step, batch in enumerate(batches, epoch * step_count):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_rate"] * compute_lr_factor(stage, step, step_count)
            with torch.autocast("cpu", enabled=_should_use_cpu_bfloat16(stage)):
                loss = task.compute_loss(fabric_network, fabric.to_device(batch))
            fabric_optimizer.zero_grad()
            fabric.backward(loss)
            fabric_optimizer.step()
            total_loss += loss.item()

        metrics = _validate_network(task, network, fabric)
        metrics_text = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        logger.info("%s: loss %.3f; val %s", title, total_loss / step_count, metrics_text)
        if stage.best_epoch == "last":
            state.pop("best", None)
        _update_best_checkpoint(state, network, metrics)
        state |= {"network": network.state_dict(), "optimiser": optimizer.state_dict()}
        if fabric.is_global_zero:
            with write_atomically(checkpoint_path) as temporary_path:
                torch.save(state | {"epochs_done": epoch + 1}, temporary_path)
        fabric.barrier()
    # Read from the file, so that every process continues with the same weights.
    network.load_state_dict(_load_checkpoint(checkpoint_path)["best"])
    best_network: nn.Module = network.eval()
    return best_network


def create_optimizer(network: nn.Module, stage: Stage) -> torch.optim.Optimizer:
    """Return an optimizer with two groups, the encoder and the rest, each with a `peak_rate`."""
    groups = [
        {
            "params": [
                parameter
                for name, parameter in network.named_parameters()
                if name.startswith("encoder.") == is_encoder
            ],
            "peak_rate": stage.learning_rate * (1 if is_encoder else stage.new_layer_rate),
        }
        for is_encoder in (True, False)
    ]
    if stage.optimiser == "rmsprop":
        # TensorFlow's constants, as in FirstAid.
        return RMSpropTF(groups, alpha=0.9, eps=1e-10, weight_decay=stage.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=stage.weight_decay, fused=True)


def compute_lr_factor(stage: Stage, step: int, steps_per_epoch: int) -> float:
    """Return the learning rate at `step`, as a fraction of its peak."""
    if stage.decay is not None:
        return float(stage.decay ** (step // steps_per_epoch))
    return compute_cosine_factor((step + 0.5) / (steps_per_epoch * stage.epochs))


def compute_cosine_factor(completed_fraction: float) -> float:
    """Return the learning rate factor of a linear warm-up followed by a cosine decay."""
    cosine_factor = (1 + math.cos(math.pi * completed_fraction)) / 2
    return min(completed_fraction / WARMUP_FRACTION, cosine_factor)


def _should_use_cpu_bfloat16(stage: Stage) -> bool:
    # It doubles the speed of these families, and slows the mobile ones.
    is_suitable = stage.network.startswith((GOOGLENET, "resnet"))
    return is_suitable and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _validate_network(task: Task, network: nn.Module, fabric: Fabric) -> dict[str, float]:
    with torch.no_grad():
        return task.validate(network.eval(), fabric.device)


def _update_best_checkpoint(
    state: dict[str, Any], network: nn.Module, metrics: dict[str, float]
) -> None:
    if "best" not in state or metrics["score"] >= state["best_score"]:
        state |= {"best_score": metrics["score"], "best": copy.deepcopy(network.state_dict())}


def _get_frozen_modules(network: nn.Module, stage: Stage) -> nn.ModuleList:
    try:
        return nn.ModuleList(network.get_submodule(f"encoder.{n}") for n in stage.frozen_modules)
    except AttributeError as error:
        raise RecipeError(f"frozen_modules does not suit {stage.network}: {error}") from error


def _freeze_running_statistics(network: nn.Module) -> None:
    """Keep a small fine-tuning set from replacing statistics measured on thousands of images."""
    for module in network.modules():
        if list(module.buffers(recurse=False)):
            module.eval()


def _load_checkpoint(path: Path) -> dict[str, Any]:
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def _create_loader(dataset: SeededDataset, stage: Stage, fabric: Fabric) -> DataLoader[Any]:
    # On a CPU, the network itself needs every core.
    is_cpu = fabric.device.type == "cpu"
    worker_count = 0 if is_cpu else min(count_usable_cores() - 1, MAX_LOADER_WORKERS)
    # Other start methods pickle the networks and rerun the caller's script in each worker.
    start_method = "fork" if worker_count and sys.platform == "linux" else None
    return DataLoader(
        dataset, stage.batch_size, num_workers=worker_count, multiprocessing_context=start_method
    )
