"""The paper's GoogLeNet: batch normalization after each convolution, and no auxiliary heads."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pdrscan.training.recipe import SegmenterStage, Stage

GREEN_CHANNEL = slice(1, 2)
# Table 1 of Szegedy et al., "Going deeper with convolutions": stages 3 to 5, one row per block.
# Columns: 1x1, 3x3 reduction, 3x3, 5x5 reduction, 5x5, pooling projection.
INCEPTION_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)
INCEPTION_4B_INDEX = 9  # among the encoder's layers
UPSAMPLING_WEIGHT_STD = 0.01


class Inception(nn.Module):
    """Four parallel branches, concatenated along the channels."""

    def __init__(self, in_channels: int, widths: list[int], stage: Stage):
        super().__init__()
        width_1x1, reduction_3x3, width_3x3, reduction_5x5, width_5x5, width_pool = widths
        large_kernel_size = 5 if stage.googlenet_variant == "firstaid" else 3
        self.out_channels = width_1x1 + width_3x3 + width_5x5 + width_pool
        self.branch1 = _build_conv_block(in_channels, width_1x1, 1, stage)
        self.branch2 = nn.Sequential(
            _build_conv_block(in_channels, reduction_3x3, 1, stage),
            _build_conv_block(reduction_3x3, width_3x3, 3, stage),
        )
        self.branch3 = nn.Sequential(
            _build_conv_block(in_channels, reduction_5x5, 1, stage),
            _build_conv_block(reduction_5x5, width_5x5, large_kernel_size, stage),
        )
        self.branch4 = nn.Sequential(
            nn.MaxPool2d(3, stride=1, padding=1),
            _build_conv_block(in_channels, width_pool, 1, stage),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.children()], dim=1)


class GoogLeNetEncoder(nn.Sequential):
    """GoogLeNet up to its last inception block, at stride 32.

    Args:
        in_channels: The number of image and map channels.
        stage: Gives `googlenet_variant` and `googlenet_width`.
    """

    def __init__(self, in_channels: int, stage: Stage):
        def scale_width(width: int) -> int:
            return max(1, int(width * stage.googlenet_width))

        stem_width, width = scale_width(64), scale_width(192)
        layers: list[nn.Module] = [
            _build_conv_block(in_channels, stem_width, 7, stage, stride=2),
            nn.MaxPool2d(3, stride=2, ceil_mode=True),
            _build_conv_block(stem_width, stem_width, 1, stage),
            _build_conv_block(stem_width, width, 3, stage),
        ]
        pool_sizes = (3, 3, 3 if stage.googlenet_variant == "firstaid" else 2)
        for pool_size, blocks in zip(pool_sizes, INCEPTION_STAGES, strict=True):
            layers.append(nn.MaxPool2d(pool_size, stride=2, ceil_mode=True))
            for widths in blocks:
                block = Inception(width, list(map(scale_width, widths)), stage)
                layers.append(block)
                width = block.out_channels
        super().__init__(*layers)
        self.num_features = width


class TwoClassUpsampling(nn.ConvTranspose2d):
    """A transposed convolution to a background and a foreground class per output.

    Its kernel is twice `stride`, and its input is square. It returns the foreground logit minus
    the background logit, whose sigmoid is the two-class softmax.
    """

    def __init__(self, in_channels: int, output_count: int, stride: int):
        super().__init__(in_channels, 2 * output_count, 2 * stride, stride, padding=stride // 2)
        nn.init.normal_(self.weight, std=UPSAMPLING_WEIGHT_STD)
        nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        # The layer is linear, so subtracting the parameters first halves its cost.
        weight = self.weight.unflatten(1, (2, -1)).diff(dim=1).flatten(1)
        bias = self.get_parameter("bias").reshape(2, -1, 1, 1).diff(dim=0)
        # For a 64 px kernel, PyTorch's CPU implementation is slower than the rest of GoogLeNet.
        stride = self.stride[0]
        tiles = weight.T @ input.flatten(2)
        size = input.shape[-1] * stride
        summed = functional.fold(tiles, size, 2 * stride, stride=stride, padding=stride // 2)
        return summed + bias


class GoogLeNetFCN(nn.Module):
    """Segments the green channel."""

    def __init__(self, stage: SegmenterStage, output_count: int):
        super().__init__()
        self.encoder = GoogLeNetEncoder(1, stage)
        self.dropout = nn.Dropout(stage.dropout)
        self.upsample = TwoClassUpsampling(self.encoder.num_features, output_count, stride=32)
        self.skip = None
        if stage.skip_connection:
            inception_4b = self.encoder[INCEPTION_4B_INDEX]
            assert isinstance(inception_4b, Inception)
            self.skip = TwoClassUpsampling(inception_4b.out_channels, output_count, stride=16)

    def forward(self, image: Tensor) -> Tensor:
        features = image[..., GREEN_CHANNEL].permute(0, 3, 1, 2)
        skip_logits: Tensor | float = 0.0
        for index, layer in enumerate(self.encoder):
            features = layer(features)
            if index == INCEPTION_4B_INDEX and self.skip is not None:
                skip_logits = self.skip(features)
        logits: Tensor = self.upsample(self.dropout(features)) + skip_logits
        return logits


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, stage: Stage, stride: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    if stage.googlenet_variant == "firstaid":
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        batch_norm = nn.BatchNorm2d(out_channels, eps=1e-5)
    else:
        nn.init.normal_(conv.weight, std=0.01)
        batch_norm = nn.BatchNorm2d(out_channels, eps=1e-3)
    return nn.Sequential(OrderedDict(conv=conv, bn=batch_norm, relu=nn.ReLU(inplace=True)))
