"""Copy-paste augmentation: real new vessels on an eye that has no other lesion."""

import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.training.distillation.tensor_ops import blur, resize, sample_uniform

DETAIL_SIGMA = 2.0  # in map cells: structures finer than this are copied
MAX_LOG_DETAIL = 0.35


def paste_detail(images: Tensor, donors: Tensor, regions: Tensor) -> Tensor:
    """Multiply the fine structure of `donors` into `images`, keeping the images' own color.

    Args:
        images: Shape (batch, 3, size, size).
        donors: The same shape.
        regions: Opacity from 0 to 1, shape (batch, 1, map size, map size).
    """
    opacity = resize(blur(functional.max_pool2d(regions, 3, 1, 1), 0.6), images.shape[-1])
    map_size = regions.shape[-1]
    added = _compute_log_detail(donors, map_size) * sample_uniform(images, 0.7, 1.2)
    removed = _compute_log_detail(images, map_size) * sample_uniform(images, 0, 0.6)
    return images * (opacity * (added - removed)).exp()


def _compute_log_detail(images: Tensor, map_size: int) -> Tensor:
    local_mean = resize(blur(resize(images, map_size), DETAIL_SIGMA), images.shape[-1])
    return torch.log((images + 8) / (local_mean + 8)).clamp(-MAX_LOG_DETAIL, MAX_LOG_DETAIL)
