"""Removing the expanded channels of inverted residual blocks that the others predict.

Channels are ranked as in Optimal Brain Surgeon (Hassibi and Stork, 1992), with a Kronecker-factored
Hessian. The layers that read them are then refitted by least squares.
"""

import copy
from collections.abc import Iterable, Sequence

import torch
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn

from pdrscan.training.networks.block_width import find_blocks, select_channels

GROUP_SIZE = 8  # channels; ONNX Runtime pads every layer to a multiple of it
RELATIVE_RIDGE, MIN_RIDGE = 1e-3, 1e-8


def compute_output_weights(logits: Tensor) -> Tensor:
    """Return the weight of each logit's squared error. The weights of an output sum to 1."""
    if logits.dim() == 2:
        return torch.ones_like(logits) / len(logits)
    # Lesions are rare, and the fusion also reads map peaks that are far below 0.5.
    weights = logits.detach().sigmoid().sqrt()
    return weights / weights.sum((0, 2, 3), keepdim=True)


def prune_channels(
    network: nn.Module, batches: Iterable[Sequence[Tensor]], fraction: float
) -> nn.Module:
    """Return a pruned copy of `network`.

    Args:
        network: In evaluation mode. It may be pruned already.
        batches: Its arguments, from which activations and gradients are measured.
        fraction: The share of the unpruned blocks' multiplications to remove.
    """
    pruned = copy.deepcopy(network).requires_grad_(False)
    blocks = [_PrunableBlock(block) for block in find_blocks(pruned).values()]
    torch.manual_seed(0)
    for image, *maps in batches:
        logits = pruned(image.requires_grad_(), *maps)
        logits.backward(torch.randn_like(logits) * compute_output_weights(logits).sqrt())
    excess_cost = sum(
        block.channel_cost * (block.width - (1 - fraction) * block.full_width) for block in blocks
    )
    groups = [(error, block, group) for block in blocks for error, group in block.rank_groups()]
    removed_channels: dict[_PrunableBlock, list[int]] = {block: [] for block in blocks}
    for _, block, group in sorted(groups, key=lambda item: item[0] / item[1].channel_cost):
        if excess_cost > 0:
            removed_channels[block] += group
            excess_cost -= len(group) * block.channel_cost
    for block, channels in removed_channels.items():
        block.remove_channels(channels)
    return pruned


class _LinearLayer:
    """A 1x1 convolution, with the statistics of its inputs and of its outputs' gradients."""

    def __init__(self, conv: nn.Conv2d):
        self.conv, self.cell_count = conv, 0
        self._input_products = self.curvature = torch.zeros((), dtype=torch.float64)
        self.hook = conv.register_forward_hook(self._record_call)

    def get_weight(self) -> Tensor:
        return self.conv.weight.flatten(1).double()

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean of the inputs, and their regularized covariance."""
        moments = self._input_products / self._input_products[-1, -1]
        mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - mean.outer(mean)
        covariance.diagonal().add_(RELATIVE_RIDGE * covariance.diag().mean() + MIN_RIDGE)
        return mean, covariance

    def refit_weight(self, channels: Tensor) -> Tensor:
        """Reproduce the output from `channels` alone, and return the bias that this needs."""
        weight, (mean, covariance) = self.get_weight(), self.compute_moments()
        rows = covariance[channels]
        refitted = torch.linalg.solve(rows[:, channels], rows @ weight.T).T
        bias: Tensor = weight @ mean - refitted @ mean[channels]
        self.conv.weight[:, channels, 0, 0] = refitted.float()
        return bias.float()

    def _record_call(self, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        self.cell_count = output[0, 0].numel()
        inputs = nn.functional.pad(_flatten_cells(arguments[0]), (0, 1), value=1)

        def record_gradient(gradient: Tensor) -> None:
            gradients = _flatten_cells(gradient)
            self.curvature = self.curvature + gradients.T @ gradients
            # A cell counts in proportion to its effect on the network's output.
            weighted_inputs = inputs.T * gradients.norm(dim=1).clamp(min=1e-12)
            self._input_products = self._input_products + weighted_inputs @ inputs

        if output.requires_grad:
            output.register_hook(record_gradient)
        else:  # The segmenter's gates read a constant.
            record_gradient(torch.ones_like(output))


class _PrunableBlock:
    def __init__(self, block: InvertedResidual):
        self.block = block
        self.width, self.full_width = block.conv_dw.groups, block.conv_dw.out_channels
        self._projection = _LinearLayer(block.conv_pwl)
        self._gate_layers = [
            _LinearLayer(module)
            for name, module in block.named_modules()
            if name.endswith("conv_reduce")
        ]

    @property
    def channel_cost(self) -> int:
        """The multiplications per expanded channel. Depthwise ones take twice as long."""
        block = self.block
        expansion = block.conv_pw.in_channels * block.conv_dw.stride[0] ** 2
        cell_cost = expansion + 2 * block.conv_dw.weight[0].numel() + block.conv_pwl.out_channels
        return int(self._projection.cell_count * cell_cost)

    def rank_groups(self) -> list[tuple[float, list[int]]]:
        """Return all groups of channels but the last in order of removal, with rising errors."""
        weight, curvature = self._projection.get_weight(), self._projection.curvature
        precision = self._projection.compute_moments()[1].inverse()
        order, errors = list[int](), []
        for _ in range((self.width // GROUP_SIZE - 1) * GROUP_SIZE):
            saliencies = (weight * (curvature @ weight)).sum(0) / precision.diag()
            saliencies[order] = torch.inf
            order.append(channel := int(saliencies.argmin()))
            errors.append(float(saliencies[channel]))
            update = precision[channel] / precision[channel, channel]
            weight = weight - weight[:, channel].outer(update)
            precision = precision - precision[:, channel].outer(update)
        group_errors = torch.tensor(errors).view(-1, GROUP_SIZE).sum(1).cummax(0).values
        groups = torch.tensor(order).view(-1, GROUP_SIZE)
        return list(zip(group_errors.tolist(), groups.tolist(), strict=True))

    def remove_channels(self, removed: list[int]) -> None:
        channels = torch.tensor(sorted(set(range(self.width)).difference(removed)))
        self.block.bn3.running_mean -= self._projection.refit_weight(channels)
        for layer in self._gate_layers:
            layer.conv.get_parameter("bias").add_(layer.refit_weight(channels))
        for layer in (self._projection, *self._gate_layers):
            layer.hook.remove()
        select_channels(self.block, channels)


def _flatten_cells(features: Tensor) -> Tensor:
    return features.detach().movedim(1, -1).flatten(0, 2).double()
