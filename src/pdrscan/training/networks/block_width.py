"""Narrowing the expanded channels of a network's inverted residual blocks."""

from collections.abc import Mapping

import torch
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn


def find_blocks(network: nn.Module) -> dict[str, InvertedResidual]:
    """Return the inverted residual blocks of `network`, by module name."""
    return {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, InvertedResidual)
    }


def select_channels(block: InvertedResidual, channels: Tensor) -> None:
    """Keep only these expanded `channels`. Each layer's channel attributes stay as they were."""
    for name, tensor in block.state_dict(keep_vars=True).items():
        if name.endswith(("conv_pwl.weight", "conv_reduce.weight", "se.mean")):
            tensor.data = tensor.data[:, channels]
        elif tensor.dim() and not name.startswith("bn3.") and "conv_reduce" not in name:
            tensor.data = tensor.data[channels]
    block.conv_dw.groups = len(channels)


def match_block_widths(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Narrow each block of `network` that is pruned in `weights`, a state dictionary."""
    for name, block in find_blocks(network).items():
        width = len(weights[f"{name}.conv_dw.weight"])
        if width < block.conv_dw.groups:
            select_channels(block, torch.arange(width))
