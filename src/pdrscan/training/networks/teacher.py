"""The teacher: a vision transformer with a segmentation head and the classification heads."""

from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.layers.drop import DropPath
from torch import Tensor, nn
from torch.nn import functional

NECK_WIDTH = 256
INITIAL_MAP_LOGIT = -4.0
DROP_PATH_RATE = 0.08


@dataclass(frozen=True)
class TeacherOutputs:
    logits: Tensor  # (batch, logits of all heads)
    map_logits: Tensor  # (batch, maps, map size, map size)
    features: Tensor  # (batch, channels, patch rows, patch columns)


class Teacher(nn.Module):
    def __init__(
        self,
        network: str,
        *,
        pretrained: bool,
        size: int,
        map_count: int,
        map_size: int,
        logit_count: int,
    ):
        super().__init__()
        self.size, self.map_size = size, map_size
        encoder: Any = timm.create_model(network, pretrained, img_size=size, num_classes=0)
        self.encoder = encoder
        # One rate at every depth, so that all blocks share one compiled graph.
        for block in encoder.blocks:
            block.drop_path1 = block.drop_path2 = DropPath(DROP_PATH_RATE)
        self.feature_count: int = encoder.embed_dim
        depth = len(encoder.blocks)
        self.block_indices = [depth * 5 // 12 - 1, depth * 3 // 4 - 1, depth - 1]
        self.neck = nn.Sequential(nn.Conv2d(3 * self.feature_count, NECK_WIDTH, 1), nn.GELU())
        score = nn.Conv2d(NECK_WIDTH, 4 * map_count, 1)
        nn.init.constant_(score.get_parameter("bias"), INITIAL_MAP_LOGIT)
        self.map_head = nn.Sequential(
            nn.Conv2d(NECK_WIDTH, NECK_WIDTH, 3, padding=1), nn.GELU(), score, nn.PixelShuffle(2)
        )
        self.class_head = nn.Linear(2 * self.feature_count + NECK_WIDTH + map_count, logit_count)
        nn.init.zeros_(self.class_head.weight)

    def forward(self, images: Tensor) -> TeacherOutputs:
        """`images` has the shape (batch, size, size, 3)."""
        tokens, levels = self.encoder.forward_intermediates(
            images.permute(0, 3, 1, 2), self.block_indices, norm=True
        )
        hidden = self.neck(torch.cat(levels, 1))
        map_logits = self.map_head(hidden).float()
        map_logits = functional.interpolate(map_logits, self.map_size, mode="bilinear")
        map_peaks = functional.avg_pool2d(map_logits.detach().sigmoid(), 3, 1).amax((2, 3))
        pooled = [tokens[:, 0], levels[-1].mean((2, 3)), hidden.amax((2, 3)), 3 * map_peaks]
        logits = self.class_head(torch.cat(pooled, 1)).float()
        return TeacherOutputs(logits, map_logits, levels[-1])
