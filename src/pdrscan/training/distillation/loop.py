"""A resumable training loop of a fixed number of steps."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pdrscan.training.trainer import compute_cosine_factor
from pdrscan.utils.filesystem import write_atomically
from pdrscan.utils.progress import ProgressReporter

logger = logging.getLogger(__name__)
CHECKPOINT_INTERVAL = 1500  # steps
MAX_GRADIENT_NORM = 2.0
WEIGHT_DECAY = 0.05


def run_training_steps(
    name: str,
    network: nn.Module,
    compute_loss: Callable[[np.random.Generator], Tensor],
    *,
    get_learning_rate: Callable[[str], float],
    validate: Callable[[], str],
    step_count: int,
    seed: int,
    checkpoint_path: Path,
    progress: ProgressReporter,
) -> None:
    """Train `network` in place with AdamW and a cosine schedule, resuming from `checkpoint_path`.

    Args:
        name: For the log.
        network: Left in evaluation mode.
        compute_loss: Samples a batch with the given generator and returns its loss.
        get_learning_rate: The peak learning rate of the parameter with the given name.
        validate: Returns validation metrics as text; called at each checkpoint.
        step_count: The total, including steps that the checkpoint already holds.
        seed: Seeds the batches.
        checkpoint_path: Replaced every CHECKPOINT_INTERVAL steps.
        progress: Shows the steps.
    """
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter_name, parameter in network.named_parameters():
        weight_decay = WEIGHT_DECAY if parameter.dim() in (2, 4) else 0.0
        groups.setdefault((get_learning_rate(parameter_name), weight_decay), []).append(parameter)
    optimizer = torch.optim.AdamW(
        [{"params": p, "peak_lr": lr, "weight_decay": decay} for (lr, decay), p in groups.items()],
        betas=(0.9, 0.98),
        fused=True,
    )
    completed_steps = 0
    if checkpoint_path.exists():
        state = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        completed_steps = state["completed_steps"]
    for start in range(completed_steps, step_count, CHECKPOINT_INTERVAL):
        steps = range(start, min(start + CHECKPOINT_INTERVAL, step_count))
        rng, losses = np.random.default_rng([seed, start]), []
        torch.manual_seed(int(rng.integers(2**63)))
        network.train()
        title = f"{name}, steps {start + 1} to {steps.stop} of {step_count}"
        for step in progress(steps, title, len(steps)):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * compute_cosine_factor((step + 0.5) / step_count)
            loss = compute_loss(rng)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()
            losses.append(loss.detach())
        state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        with write_atomically(checkpoint_path) as temporary_path:
            torch.save(state | {"completed_steps": steps.stop}, temporary_path)
        network.eval()
        logger.info("%s: loss %.3f; val %s", title, torch.stack(losses).mean(), validate())
    network.eval()
