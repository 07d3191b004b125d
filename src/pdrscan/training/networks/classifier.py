"""The classifier: an image and its probability maps to the logits of every head."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from pdrscan.training.networks.googlenet import GREEN_CHANNEL, GoogLeNetEncoder
from pdrscan.training.recipe import GOOGLENET, ClassifierStage

MAP_SUMMARY_WIDTH = 32


class Classifier(nn.Module):
    """An encoder with a linear head.

    Args:
        stage: The architecture.
        map_count: The number of probability maps that it reads.
        logit_count: The number of classes of all heads together.
    """

    def __init__(self, stage: ClassifierStage, map_count: int, logit_count: int):
        super().__init__()
        self.stage = stage
        extra_channels = map_count if stage.map_use == "channels" else 0
        self.encoder: Any
        if stage.network == GOOGLENET:
            self.encoder = GoogLeNetEncoder(3 + extra_channels, stage)
        else:
            self.encoder = timm.create_model(stage.network, pretrained=stage.pretrained)
            self.encoder.prune_intermediate_layers(1, prune_norm=False, prune_head=True)
            _add_zero_channels(self.encoder, extra_channels)
        self.feature_count: int = self.encoder.num_features
        pooled_width = self.feature_count * (2 if stage.peak_pooling else 1)
        self.summary = None
        if stage.peak_pooling and extra_channels:
            self.summary = nn.Sequential(nn.Linear(2 * map_count, MAP_SUMMARY_WIDTH), nn.ReLU())
            self.summary_head = nn.Linear(MAP_SUMMARY_WIDTH, logit_count)
            nn.init.zeros_(self.summary_head.weight)
        self.head = nn.Sequential(nn.Dropout(stage.dropout), nn.Linear(pooled_width, logit_count))

    def forward(self, image: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.classify_features(self.extract_features(image, maps), maps)

    def extract_features(self, image: Tensor, maps: Tensor | None = None) -> Tensor:
        """Return the encoder's feature map for `image`, (batch, rows, columns, RGB)."""
        channels = image.permute(0, 3, 1, 2)
        if maps is not None:
            upsampled_maps = functional.interpolate(
                maps * self.stage.map_gain, channels.shape[2:], mode="bilinear"
            )
            if self.stage.map_use == "channels":
                channels = torch.cat([channels, upsampled_maps], dim=1)
            else:
                channels = channels + upsampled_maps.amax(dim=1, keepdim=True) / 2
        extract = getattr(self.encoder, "forward_features", self.encoder)
        features: Tensor = extract(channels.contiguous(memory_format=torch.channels_last))
        return features

    def classify_features(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        """Return the logits for the result of `extract_features`."""
        pooled = features.mean((2, 3))
        if self.stage.peak_pooling:
            # A lesion covers about 1% of the cells, so it barely changes their mean.
            pooled = torch.cat([pooled, features.amax((2, 3)) / 8], dim=1)
        logits: Tensor = self.head(pooled)
        if self.summary is not None and maps is not None:
            peak, log_area = maps.amax((2, 3)), torch.log1p(1000 * maps.mean((2, 3)))
            logits = logits + self.summary_head(
                self.summary(torch.cat([4 * peak, log_area], dim=1))
            )
        return logits

    def copy_encoder_weights(self, segmenter: nn.Module) -> None:
        """Copy every encoder tensor of `segmenter`, whose encoder is of the same architecture."""
        state = self.state_dict()
        for name, tensor in segmenter.state_dict().items():
            # RunningMeanSqueezeExcite adds the buffer `mean`, and wraps the layer as `excite`.
            if not name.startswith("encoder.") or name.endswith(".se.mean"):
                continue
            target = state[name.replace(".se.excite.", ".se.")]
            if tensor.shape == target.shape:
                target.copy_(tensor)
            else:  # The first convolution, which may have other input channels.
                channels = slice(0, 3) if tensor.shape[1] == 3 else GREEN_CHANNEL
                target.zero_()[:, channels] = tensor


def _add_zero_channels(encoder: nn.Module, count: int) -> None:
    """Add input channels with zero weights, which leave the pretrained function unchanged."""
    first_conv = next(module for module in encoder.modules() if isinstance(module, nn.Conv2d))
    first_conv.weight = nn.Parameter(
        functional.pad(first_conv.weight.detach(), (0, 0, 0, 0, 0, count))
    )
    first_conv.in_channels += count
