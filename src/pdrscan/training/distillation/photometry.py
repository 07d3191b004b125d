"""Batched augmentation of color, focus, noise and compression, and synthetic quality defects."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pdrscan.core.labels import QualityDefect
from pdrscan.training.distillation.tensor_ops import (
    blur,
    get_coordinates,
    resize,
    sample_bernoulli,
    sample_smooth_noise,
    sample_uniform,
)

JPEG_BLOCK_SIZE = 8
RESAVE_SCALES = (0.54, 0.6, 0.67, 0.67, 0.75, 0.85, 1.0)  # of the crop size
RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))


def augment_color(images: Tensor) -> Tensor:
    """Vary gamma, white balance, exposure, shading, saturation and haze, short of ungradable."""
    gamma = (sample_uniform(images, -0.25, 0.25) + sample_uniform(images, -0.1, 0.1, 3)).exp()
    gain = (sample_uniform(images, -0.4, 0.25) + sample_uniform(images, -0.18, 0.18, 3)).exp()
    shading = (sample_smooth_noise(images, 3) * sample_uniform(images, 0, 0.22)).exp()
    images = 255 * (images.clamp(min=0) / 255) ** gamma * gain * shading
    images = torch.lerp(images, images.mean(1, keepdim=True), sample_uniform(images, -0.2, 0.25))
    haze_color = images.mean((2, 3), keepdim=True) + sample_uniform(images, 10, 60)
    haze_opacity = sample_bernoulli(images, 0.25) * sample_uniform(images, 0, 0.35)
    return torch.lerp(images, haze_color, haze_opacity).clamp(0, 255)


def augment_sharpness(images: Tensor) -> Tensor:
    """Sharpen or soften, and add sensor noise. Sharpening offsets the affine interpolation."""
    padded = functional.pad(images, [1] * 4, mode="replicate")
    rows = padded[..., :-2] + 2 * padded[..., 1:-1] + padded[..., 2:]
    blurred = (rows[..., :-2, :] + 2 * rows[..., 1:-1, :] + rows[..., 2:, :]) / 16
    images = torch.lerp(images, blurred, sample_uniform(images, -1.5, 0.8))
    noise_sigma = sample_bernoulli(images, 0.35) * sample_uniform(images, 0, 2.2)
    return (images + noise_sigma * torch.randn_like(images)).clamp(0, 255).round()


def simulate_resaving(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Reduce the images, compress them as JPEG of about quality 70 to 97, and enlarge them."""
    size = images.shape[-1]
    reduced_size = 16 * max(1, round(size * rng.choice(RESAVE_SCALES) / 16))
    _, base_steps, to_ycbcr, to_rgb = _get_jpeg_tables(images.device)
    steps = (base_steps * sample_uniform(images, 0.06, 0.6)[..., None, None]).clamp(min=1)
    planes = torch.einsum("oc,nchw->nohw", to_ycbcr, resize(images, reduced_size))
    luma = _quantize_blocks(planes[:, :1], steps)
    chroma = _quantize_blocks(functional.avg_pool2d(planes[:, 1:], 2), 1.5 * steps)
    planes = torch.cat([luma, resize(chroma, reduced_size)], 1)
    decoded = torch.einsum("oc,nchw->nohw", to_rgb, planes).round()
    return functional.interpolate(decoded, size, mode="bicubic").clamp(0, 255).round()


def simulate_defect(images: Tensor, defect: QualityDefect, rng: np.random.Generator) -> Tensor:
    """Degrade the images with `defect` until thin vessels cannot be graded."""
    size, mean_color = images.shape[-1], images.mean((2, 3), keepdim=True)
    if defect == QualityDefect.DARK:
        return images * rng.uniform(0.01, 0.09) + rng.uniform(0, 5) ** 2
    if defect == QualityDefect.BLURRED:
        is_hazy = rng.random() < 0.5
        sigma = size * (rng.uniform(0.002, 0.008) if is_hazy else rng.uniform(0.005, 0.022))
        images = resize(blur(resize(images, size // 4), sigma / 4), size)
        haze_color = mean_color * rng.uniform(1, 1.6) + rng.uniform(0, 40)
        return torch.lerp(images, haze_color, is_hazy * rng.uniform(0.7, 0.93))
    edge_slope = rng.uniform(0.8, 5)
    if defect == QualityDefect.ARTEFACT:
        noise = sample_smooth_noise(images, 3)
        depth = (noise.mean() - noise) / noise.std() + rng.uniform(0, 0.8)
    else:
        x, y = get_coordinates(images)
        distance = torch.hypot(x - rng.uniform(-0.1, 0.1), y - rng.uniform(-0.1, 0.1))
        depth = 1 - distance / (rng.uniform(0.3, 0.55) - 0.12 / edge_slope)
    cover_color = (mean_color + 130).clamp(max=255) * float(rng.random() < 0.35)
    opacity: Tensor = (1 + edge_slope * depth).clamp(0, 1) * rng.uniform(0.75, 0.98)
    return torch.lerp(images, cover_color.expand_as(images), opacity)


def _quantize_blocks(planes: Tensor, steps: Tensor) -> Tensor:
    dct = _get_jpeg_tables(planes.device)[0]
    blocks = planes.unflatten(3, (-1, JPEG_BLOCK_SIZE)).unflatten(2, (-1, JPEG_BLOCK_SIZE))
    coefficients = dct @ blocks.transpose(3, 4) @ dct.T
    restored: Tensor = dct.T @ ((coefficients / steps).round() * steps) @ dct
    return restored.transpose(3, 4).reshape(planes.shape)


@cache
def _get_jpeg_tables(device: torch.device) -> tuple[Tensor, ...]:
    """Return the DCT matrix, quality-50 quantization steps and both color conversions."""
    frequency = torch.arange(JPEG_BLOCK_SIZE)[:, None]
    dct = torch.cos(math.pi * frequency * (frequency.T + 0.5) / JPEG_BLOCK_SIZE)
    # A smooth approximation of the luminance table in Annex K of the JPEG standard.
    steps = (11 + 1.3 * (frequency**2 + frequency.T**2)).clamp(max=110)
    to_ycbcr = torch.tensor(RGB_TO_YCBCR)
    tables = functional.normalize(dct, dim=1), steps, to_ycbcr, to_ycbcr.inverse()
    return tuple(table.to(device) for table in tables)
