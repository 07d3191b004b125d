"""Random affine transforms and field-of-view shapes, for a batch of crops and their masks."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.datasets.masks import IGNORE_VALUE, LESION_VALUE
from pdrscan.training.distillation.tensor_ops import (
    get_coordinates,
    sample_bernoulli,
    sample_uniform,
)

FREE_ROTATION_PROBABILITY = 0.5  # otherwise nearly upright or upside down
SQUASH_PROBABILITY, MIN_ASPECT_RATIO = 0.06, 0.65
CROP_PROBABILITY, MIN_CROP_SCALE = 0.06, 0.7  # a rectangular crop inside the field of view
OUT_OF_RANGE_CROP_PROBABILITY, MIN_OUT_OF_RANGE_CROP_SCALE = 0.5, 0.45
TRUNCATION_PROBABILITY = 0.2  # many cameras cut off the top and bottom of the circle


def augment_geometry(
    crops: Tensor, masks: Tensor, is_out_of_range: Tensor, map_size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Rotate, flip, zoom, squash and crop each crop with its masks.

    Args:
        crops: uint8 RGB and field-of-view mask, shape (batch, 4, size, size).
        masks: uint8 lesion masks of any resolution, shape (batch, lesions, side, side).
        is_out_of_range: Shape (batch,). These crops are cropped more often and more tightly.
        map_size: Side of the segmenter's output.

    Returns:
        The images, their field-of-view masks, the lesion fraction of each map cell, and the
        fraction of each cell whose label is certain.
    """
    is_out_of_range = is_out_of_range.view(-1, 1, 1, 1)
    is_cropped = sample_bernoulli(
        crops, torch.where(is_out_of_range, OUT_OF_RANGE_CROP_PROBABILITY, CROP_PROBABILITY)
    )
    min_crop_scale = torch.where(is_out_of_range, MIN_OUT_OF_RANGE_CROP_SCALE, MIN_CROP_SCALE)
    crop_scale = 1 - is_cropped * (1 - min_crop_scale) * sample_uniform(crops, 0.4, 1)
    scale = sample_uniform(crops, 0.93, 1.04) * crop_scale
    is_squashed = sample_bernoulli(crops, SQUASH_PROBABILITY)
    squash = 1 + is_squashed * sample_uniform(crops, 0, 1 / MIN_ASPECT_RATIO - 1)
    x_squash = torch.where(sample_bernoulli(crops, 0.5) > 0, squash, 1)
    y_squash = squash / x_squash
    x_scale = scale * x_squash * (2 * sample_bernoulli(crops, 0.5) - 1)
    y_scale = scale * y_squash * sample_uniform(crops, 0.96, 1.04)
    angle = torch.where(
        sample_bernoulli(crops, FREE_ROTATION_PROBABILITY) > 0,
        sample_uniform(crops, 0, 2 * math.pi),
        sample_uniform(crops, -0.15, 0.15) + math.pi * sample_bernoulli(crops, 0.5),
    )
    max_shift = 0.03 + 0.7 * (1 - crop_scale) * ~is_out_of_range
    x_shift, y_shift = (max_shift * sample_uniform(crops, -1, 1, 2)).chunk(2, 1)
    first_row = angle.cos() * x_scale, -angle.sin() * y_scale, x_shift
    second_row = angle.sin() * x_scale, angle.cos() * y_scale, y_shift
    matrices = torch.cat([*first_row, *second_row], 1).view(-1, 2, 3)

    images, fov_masks = _warp(crops.float(), matrices).split([3, 1], 1)
    x, y = get_coordinates(crops)
    is_truncated = torch.maximum(sample_bernoulli(crops, TRUNCATION_PROBABILITY), is_cropped)
    half_height = 1 - is_truncated * sample_uniform(crops, 0, 0.25)
    is_in_ellipse = ((x * x_squash) ** 2 + (y * y_squash) ** 2 < 1) | (is_cropped > 0)
    fov_masks = ((fov_masks > 254) & is_in_ellipse & (y.abs() < half_height)).float()

    layers = torch.cat([masks == LESION_VALUE, masks != IGNORE_VALUE], 1).float()
    lesion, certain = functional.adaptive_avg_pool2d(_warp(layers, matrices), map_size).chunk(2, 1)
    inside = functional.adaptive_avg_pool2d(fov_masks, map_size)
    return images, fov_masks, (lesion / certain.clamp(min=1e-3)).clamp(max=1), certain * inside


def _warp(batch: Tensor, matrices: Tensor) -> Tensor:
    x, y = get_coordinates(batch)
    coefficients = matrices[:, None, None]
    grid = (
        coefficients[..., 0] * x[..., None]
        + coefficients[..., 1] * y[..., None]
        + coefficients[..., 2]
    )
    return functional.grid_sample(batch, grid, align_corners=False)
