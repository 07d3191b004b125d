"""Random geometric and photometric augmentations, applied to every class alike."""

from dataclasses import dataclass
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.core.arrays import FloatArray, MaskImage, ProbabilityMap, RgbImage
from pdrscan.imaging.synthetic.degradations import (
    add_noise,
    blur_image,
    compress_jpeg,
    reduce_resolution,
)

TIGHT_CROP_PROBABILITY = SQUASH_PROBABILITY = 0.06
PAPER_MAX_SHIFT = 1 / 7
PAPER_BRIGHTNESS_SIGMA, PAPER_BRIGHTNESS_LIMIT = 0.1, 0.4


@dataclass(frozen=True)
class AffineCrop:
    """A rotated and scaled square window. `matrix` maps its pixels to those of the source."""

    matrix: FloatArray
    size: int
    source_size: int

    @classmethod
    def from_parameters(
        cls,
        center: FloatArray,
        size: int,
        source_size: int,
        *,
        zoom: float,
        angle: float,
        is_mirrored: bool,
        stretch: float = 1,
    ) -> AffineCrop:
        """Return the window of side `size` at `center`, (x, y). `angle` is in radians."""
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = rotation @ np.diag([-stretch if is_mirrored else stretch, 1 / stretch]) / zoom
        shift = center - linear @ np.full(2, (size - 1) / 2)
        return cls(np.column_stack([linear, shift]), size, source_size)

    def apply[Array: NDArray[Any]](
        self, layer: Array, size: int | None = None, *, interpolate: bool = True
    ) -> Array:
        """Return the window's content.

        Args:
            layer: An image, mask or map that covers the source, at any resolution.
            size: The side of the result. The default is that of the window.
            interpolate: Bilinear if true, else nearest neighbor.
        """
        size = size or self.size
        layer_scale, output_step = len(layer) / self.source_size, self.size / size
        linear = self.matrix[:, :2]
        shift = (
            linear @ np.full(2, (output_step - 1) / 2) + self.matrix[:, 2] + 0.5
        ) * layer_scale - 0.5
        matrix = np.column_stack([linear * layer_scale * output_step, shift])
        flags = (cv2.INTER_LINEAR if interpolate else cv2.INTER_NEAREST) | cv2.WARP_INVERSE_MAP
        return cast(Array, cv2.warpAffine(layer, matrix, (size, size), flags=flags))


def sample_affine_crop(
    center: FloatArray, size: int, source_size: int, zoom: float, rng: np.random.Generator
) -> AffineCrop:
    """Return a window at `center` with a random rotation, reflection and aspect ratio."""
    angle, is_mirrored = rng.uniform(0, 2 * np.pi), rng.random() < 0.5
    return AffineCrop.from_parameters(
        center,
        size,
        source_size,
        zoom=zoom,
        angle=angle,
        is_mirrored=is_mirrored,
        stretch=rng.lognormal(0, 0.04),
    )


def augment_sharpness(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Randomize focus, resolution, noise and compression, too mildly to hide a lesion."""
    random_value = rng.random()
    if random_value < 0.15:
        image = blur_image(image, rng.uniform(0.4, 1.0))
    elif random_value < 0.3:
        image = reduce_resolution(image, rng.uniform(0.6, 0.9))
    elif random_value < 0.55:
        amount = rng.uniform(0.3, 1.2)
        image = cast(RgbImage, cv2.addWeighted(image, 1 + amount, blur_image(image, 1), -amount, 0))
    if rng.random() < 0.3:
        image = add_noise(image, rng.uniform(0.5, 2.5), rng)
    if rng.random() < 0.3:
        # Half are compressed at a lower resolution, as a small file is.
        size = round(len(image) * min(1, rng.uniform(0.6, 1.4)))
        small_image = cast(RgbImage, cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA))
        small_image = compress_jpeg(small_image, int(rng.integers(60, 95)))
        resized = cv2.resize(small_image, image.shape[:2], interpolation=cv2.INTER_CUBIC)
        image = cast(RgbImage, resized)
    return image


def augment_color(image: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Randomize the contrast, color balance and tint of a preprocessed image."""
    channel_mixing = np.diag(rng.lognormal(0, 0.15, 3)) + rng.normal(0, 0.06, (3, 3))
    tint = rng.normal(0, 0.15, 3) + rng.normal(0, 0.12)
    contrast = rng.lognormal(0, 0.18)
    return cast(
        FloatArray, cv2.transform(image, np.column_stack([channel_mixing * contrast, tint]))
    )


def sample_full_image_crop(
    size: int, rng: np.random.Generator, *, is_wide_field: bool
) -> AffineCrop:
    """Return a window on about the whole source: rotated, and sometimes tight or squashed.

    Half of the wide-field images are zoomed in, as their cropped exports are.
    """
    center = size * (0.5 + rng.uniform(-0.02, 0.02, 2))
    upright_angle = rng.normal(0, 0.08) + np.pi * rng.integers(2)
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else upright_angle
    zoom, stretch, random_value = rng.uniform(0.96, 1.06), rng.lognormal(0, 0.03), rng.random()
    if is_wide_field and random_value < 0.5:
        zoom = rng.uniform(1.3, 2.2)
    elif random_value < TIGHT_CROP_PROBABILITY:
        zoom = rng.uniform(1.12, 1.4)
    elif random_value < TIGHT_CROP_PROBABILITY + SQUASH_PROBABILITY:
        zoom = np.sqrt(rng.uniform(0.65, 0.9))  # of the aspect ratio
        stretch = zoom ** rng.choice([-1, 1])
    return AffineCrop.from_parameters(
        center, size, size, zoom=zoom, angle=angle, is_mirrored=rng.random() < 0.5, stretch=stretch
    )


def augment_fov_mask(fov_mask: MaskImage, rng: np.random.Generator) -> MaskImage:
    """Binarize a warped mask, and sometimes truncate its top and bottom as many cameras do."""
    fov_mask = cast(MaskImage, cv2.threshold(fov_mask, 254, 255, cv2.THRESH_BINARY)[1])
    if rng.random() < 0.25:
        margin = round(len(fov_mask) * rng.uniform(0.03, 0.09))
        fov_mask[:margin] = fov_mask[-margin:] = 0
    return fov_mask


def augment_exposure(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Randomize gain, gamma, haze, focus and noise, before illumination normalization."""
    levels = np.arange(256)[:, None] / 255
    curves = levels ** rng.lognormal(0, 0.12) * rng.lognormal(0, 0.1, 3)
    curves = curves * rng.lognormal(-0.05, 0.15)
    if rng.random() < 0.2:
        curves += (rng.uniform(0.3, 0.6, 3) - curves) * rng.uniform(0, 0.35)
    image = cast(RgbImage, cv2.LUT(image, (curves.clip(0, 1) * 255).round().astype(np.uint8)[None]))
    if rng.random() < 0.25:
        image = blur_image(image, rng.uniform(0.3, 0.65))
    return add_noise(image, rng.uniform(0, 1.5), rng) if rng.random() < 0.2 else image


def augment_probability_maps(maps: ProbabilityMap, rng: np.random.Generator) -> ProbabilityMap:
    """Scale the odds of each map by a random factor, as a change of camera would."""
    odds_factor = rng.lognormal(0, 0.5, (len(maps), 1, 1))
    return np.asarray(maps * odds_factor / (maps * odds_factor + 1 - maps), np.float32)


def sample_paper_crop(size: int, rng: np.random.Generator) -> AffineCrop:
    """Return the whole source, randomly translated, with `sample_right_angle_crop`'s rotation."""
    max_shift = int(size * PAPER_MAX_SHIFT)
    center = (size - 1) / 2 + rng.integers(-max_shift, max_shift + 1, 2)
    return sample_right_angle_crop(center, size, size, rng)


def sample_right_angle_crop(
    center: FloatArray, size: int, source_size: int, rng: np.random.Generator
) -> AffineCrop:
    """Return a window at `center` with a random reflection and rotation by a multiple of 90°."""
    angle, is_mirrored = rng.integers(4) * np.pi / 2, rng.random() < 0.5
    return AffineCrop.from_parameters(
        center, size, source_size, zoom=1, angle=angle, is_mirrored=is_mirrored
    )


def augment_paper_brightness(image: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Add one random offset to every pixel of a preprocessed image."""
    offset = rng.normal(0, PAPER_BRIGHTNESS_SIGMA)
    return np.asarray(image + min(max(offset, -PAPER_BRIGHTNESS_LIMIT), PAPER_BRIGHTNESS_LIMIT))
