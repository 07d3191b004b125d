"""Image operations on batches of shape (batch, channels, size, size), with values from 0 to 255."""

import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.imaging import illumination

SMOOTH_NOISE_SIZE = 48


def sample_uniform(batch: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    """Return one value per image and channel, in a shape that broadcasts over `batch`."""
    return low + (high - low) * torch.rand(len(batch), channel_count, 1, 1, device=batch.device)


def sample_bernoulli(batch: Tensor, probability: float | Tensor) -> Tensor:
    """Return 1.0 with `probability`, else 0.0, per image of `batch`."""
    return (sample_uniform(batch, 0, 1) < probability).float()


def sample_smooth_noise(batch: Tensor, cell_count: int) -> Tensor:
    """Return standard normal noise on a `cell_count` grid, interpolated to the size of `batch`."""
    noise = torch.randn(len(batch), 1, cell_count, cell_count, device=batch.device)
    smooth = functional.interpolate(noise, SMOOTH_NOISE_SIZE, mode="bicubic", align_corners=True)
    return resize(smooth, batch.shape[-1])


def get_coordinates(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y of pixel centres, from -1 to 1, in shapes that broadcast over `batch`."""
    size = batch.shape[-1]
    axis = (2 * torch.arange(size, device=batch.device) + 1) / size - 1
    return axis[None, :], axis[:, None]


def resize(batch: Tensor, size: int) -> Tensor:
    """Resize bilinearly to `size` x `size`, with antialiasing when reducing."""
    return functional.interpolate(batch, size, mode="bilinear", antialias=size < batch.shape[-1])


def blur(batch: Tensor, sigma: float) -> Tensor:
    """Apply a Gaussian filter of `sigma` pixels, with reflected borders."""
    radius, channel_count = min(round(4 * sigma), batch.shape[-1] - 1), batch.shape[1]
    offsets = torch.arange(-radius, radius + 1, device=batch.device)
    kernel = (-0.5 * (offsets / sigma) ** 2).softmax(0).expand(channel_count, 1, 1, -1)
    padded = functional.pad(batch, [radius] * 4, mode="reflect")
    rows_blurred = functional.conv2d(padded, kernel, groups=channel_count)
    return functional.conv2d(rows_blurred, kernel.transpose(2, 3), groups=channel_count)


def preprocess_batch(images: Tensor, fov_masks: Tensor, size: int) -> Tensor:
    """Apply screening's `evened` preprocessing to a batch.

    Args:
        images: Crops, zero outside the field of view.
        fov_masks: 1.0 inside the field of view, shape (batch, 1, crop size, crop size).
        size: Side of the result.

    Returns:
        Network inputs of shape (batch, size, size, 3).
    """
    if size != images.shape[-1]:
        images, fov_masks = resize(images, size), (resize(fov_masks, size) > 0.998).float()
    coarse = functional.adaptive_avg_pool2d(
        torch.cat([images, fov_masks], 1), illumination.GRID_SIZE
    )
    coarse = blur(coarse, illumination.BLUR_SIGMA)
    local_mean = coarse[:, :3] / coarse[:, 3:].clamp(min=1e-3)
    green, is_inside = images[:, 1:2, 2::4, 2::4], fov_masks[:, :, 2::4, 2::4]
    detail = (green - resize(local_mean[:, 1:2], green.shape[-1])).abs() * is_inside
    contrast = detail.sum((2, 3), keepdim=True) / is_inside.sum((2, 3), keepdim=True).clamp(min=1)
    gain = illumination.TARGET_CONTRAST / (contrast + illumination.NOISE_FLOOR)
    offset = (
        local_mean - illumination.MID_GREY
    ) * illumination.LOCAL_MEAN_WEIGHT - local_mean * gain
    return ((images * gain + resize(offset, size)) * fov_masks).permute(0, 2, 3, 1).contiguous()
