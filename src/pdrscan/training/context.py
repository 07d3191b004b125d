"""The devices, work directory and progress reporter of a training run."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments.lightning import LightningEnvironment

from pdrscan.utils.filesystem import lock_directory
from pdrscan.utils.progress import ProgressReporter, disable_progress

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # parameters of glibc's mallopt


@dataclass(frozen=True)
class TrainingContext:
    """Entries of `directory` are named by a hash of their inputs, so none is ever stale."""

    directory: Path
    fabric: Fabric
    progress: ProgressReporter

    def get_shard[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this process's part of `items`."""
        return items[self.fabric.global_rank :: self.fabric.world_size]


@contextmanager
def create_training_context(
    work_directory: Path, devices: int | None, nodes: int, progress: ProgressReporter
) -> Iterator[TrainingContext]:
    """Launch one process per device, and lock `work_directory`.

    Args:
        work_directory: Holds caches and checkpoints, and is shared by all processes.
        devices: GPUs or CPU processes per node. None means every GPU, or one CPU process.
        nodes: The number of machines.
        progress: Used by rank 0 only.

    Raises:
        DirectoryLockedError: Another run is using `work_directory`.
    """
    _disable_heap_trimming()
    has_gpu = torch.cuda.is_available()
    has_bfloat16 = has_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    # Fabric leaves process creation to SLURM, which for one task would use one device only.
    is_single_slurm_task = os.environ.get("SLURM_NTASKS") == "1"
    fabric = Fabric(
        accelerator="cuda" if has_gpu else "cpu",
        devices=devices or "auto",
        num_nodes=nodes,
        precision="bf16-mixed" if has_bfloat16 else "32-true",
        plugins=LightningEnvironment() if is_single_slurm_task else None,
    )
    fabric.launch()
    if fabric.is_global_zero:
        with lock_directory(work_directory):
            yield TrainingContext(work_directory, fabric, progress)
    else:
        logging.getLogger("pdrscan").setLevel(logging.WARNING)
        yield TrainingContext(work_directory, fabric, disable_progress)


def _disable_heap_trimming() -> None:
    # glibc returns each large tensor to the kernel, and the page faults halve the CPU throughput.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
