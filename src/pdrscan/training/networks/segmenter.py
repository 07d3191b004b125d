"""The segmenter: an image (batch, rows, columns, RGB) to lesion logits at a coarser stride."""

from typing import Any

import timm
import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional

from pdrscan.training.networks.googlenet import GoogLeNetFCN
from pdrscan.training.recipe import GOOGLENET, SegmenterStage

MAX_STRIDE = 16
DECODER_WIDTH = 48
INITIAL_LOGIT = -4.0


def build_segmenter(stage: SegmenterStage, output_count: int) -> nn.Module:
    """Return the network of `stage`, with `output_count` channels."""
    if stage.network == GOOGLENET:
        return GoogLeNetFCN(stage, output_count)
    return Segmenter(stage, output_count)


class RunningMeanSqueezeExcite(nn.Module):
    """Squeeze-and-excite on a running mean, so that patches and whole crops are treated alike."""

    mean: Tensor

    def __init__(self, excite: SqueezeExcite):
        super().__init__()
        self.excite = excite
        self.register_buffer("mean", torch.zeros(1, excite.conv_reduce.in_channels, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            self.mean.lerp_(features.detach().mean((0, 2, 3), keepdim=True).float(), 0.1)
        excite = self.excite
        gate: Tensor = excite.gate(
            excite.conv_expand(excite.act1(excite.conv_reduce(self.mean.clone())))
        )
        return features * gate


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1
) -> nn.Sequential:
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=False
        ),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class Segmenter(nn.Module):
    """A timm encoder truncated at stride 16, with a small feature pyramid head."""

    def __init__(self, stage: SegmenterStage, output_count: int):
        super().__init__()
        encoder: Any = timm.create_model(stage.network, pretrained=stage.pretrained)
        self.encoder = encoder
        levels = [
            (index, level["num_chs"])
            for index, level in enumerate(encoder.feature_info)
            if stage.stride <= level["reduction"] <= MAX_STRIDE
        ]
        self.feature_count: int = levels[-1][1]
        self.levels = [index for index, _ in levels]
        encoder.prune_intermediate_layers(self.levels, prune_norm=True, prune_head=True)
        for module in list(self.encoder.modules()):
            if isinstance(excite := getattr(module, "se", None), SqueezeExcite):
                module.se = RunningMeanSqueezeExcite(excite)
        self.laterals = nn.ModuleList(
            _build_conv_block(channels, DECODER_WIDTH, 1) for _, channels in levels[:-1]
        )
        self.context = nn.Sequential(
            _build_conv_block(levels[-1][1], 96, 1), _build_conv_block(96, DECODER_WIDTH, 3, 2)
        )
        output_conv = nn.Conv2d(DECODER_WIDTH, output_count, 1)
        nn.init.constant_(output_conv.get_parameter("bias"), INITIAL_LOGIT)
        self.head = nn.Sequential(
            _build_conv_block(DECODER_WIDTH, DECODER_WIDTH, 3),
            nn.Dropout2d(stage.dropout),
            output_conv,
        )

    def forward(self, image: Tensor) -> Tensor:
        return self.decode_features(self.extract_features(image))

    def extract_features(self, image: Tensor) -> list[Tensor]:
        """Return the encoder's feature maps, from the finest to the coarsest."""
        levels: list[Tensor] = self.encoder.forward_intermediates(
            image.permute(0, 3, 1, 2), self.levels, stop_early=True, intermediates_only=True
        )
        return levels

    def decode_features(self, levels: list[Tensor]) -> Tensor:
        """Return the map logits for the result of `extract_features`."""
        *shallow_levels, deepest_level = levels
        merged = self.context(deepest_level)
        for lateral, level in reversed(list(zip(self.laterals, shallow_levels, strict=True))):
            merged = lateral(level) + functional.interpolate(
                merged, scale_factor=2, mode="bilinear"
            )
        logits: Tensor = self.head(merged)
        return logits
