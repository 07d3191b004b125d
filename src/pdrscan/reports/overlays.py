"""Rendering of thumbnails, outlines, heat maps and masks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.core.arrays import MaskImage, ProbabilityMap, RgbImage
from pdrscan.imaging.geometry import CropGeometry, FundusCrop, resize_square
from pdrscan.imaging.io.encoding import encode_png
from pdrscan.screening.postprocessing import find_contours

type RgbaImage = NDArray[np.uint8]  # (height, width, 4)

# Indexed by a lesion's position in the model's lesion list. None of them occurs in a retina.
LESION_COLORS = ((0, 255, 140), (90, 200, 255), (255, 110, 255), (255, 255, 255), (255, 235, 60))
MIN_HEAT_PROBABILITY = 0.05
MAX_HEAT_ALPHA = 200
HEAT_GAMMA = 0.7
THUMBNAIL_RADIUS_RATIO = 1.03


def get_lesion_color(lesion: str, lesions: Sequence[str]) -> tuple[int, int, int]:
    """Return the RGB color of `lesion`, which must be one of the model's `lesions`."""
    return LESION_COLORS[lesions.index(lesion) % len(LESION_COLORS)]


def get_css_colors(lesions: Sequence[str]) -> dict[str, str]:
    """Return the color of each of the model's `lesions` as `#rrggbb`."""
    return {lesion: f"#{bytes(get_lesion_color(lesion, lesions)).hex()}" for lesion in lesions}


def create_thumbnail(crop: FundusCrop, size: int) -> RgbImage:
    """Return `crop` at up to `size` pixels, with black corners, where cameras burn in names."""
    thumbnail = resize_square(crop.image, min(size, len(crop.image)))
    center = len(thumbnail) // 2
    radius = round(center * THUMBNAIL_RADIUS_RATIO)
    circle_mask = np.zeros(thumbnail.shape[:2], np.uint8)
    cv2.circle(circle_mask, (center, center), radius, (255,), cv2.FILLED)
    return cast(RgbImage, cv2.copyTo(thumbnail, circle_mask))


def format_svg_path(mask: MaskImage) -> str:
    """Return the contours of `mask` as SVG path data, in mask pixels."""
    coordinate_lists = (
        " ".join(f"{coordinate:.0f}" for coordinate in (contour + 0.5).ravel())
        for contour in find_contours(mask)
    )
    return "".join(f"M{coordinates}Z" for coordinates in coordinate_lists)


def render_outlines_svg(masks: Mapping[str, MaskImage], lesions: Sequence[str]) -> bytes:
    """Return an SVG document with the contours of `masks`, the first lesion on top.

    Args:
        masks: Square masks of equal size, by lesion; at least one.
        lesions: The model's lesions, which determine the colors.
    """
    size = len(next(iter(masks.values())))
    colors = get_css_colors(lesions)
    paths = "".join(
        f'<path stroke="{colors[lesion]}" d="{format_svg_path(masks[lesion])}"/>'
        for lesion in reversed(list(masks))
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size} {size}" fill="none" '
        'stroke-width="1.5" stroke-linejoin="round">'
        f"<style>path{{vector-effect:non-scaling-stroke}}</style>{paths}</svg>"
    ).encode()


def draw_outlines(
    image: RgbImage, masks: Mapping[str, MaskImage], lesions: Sequence[str]
) -> RgbImage:
    """Return a copy of `image` with the contours of `masks`, the first lesion on top.

    Args:
        image: The background.
        masks: Masks by lesion, with the aspect ratio of `image` and any size.
        lesions: The model's lesions, which determine the colors.
    """
    overlay = image.copy()
    for lesion in reversed(list(masks)):
        scale = len(image) / len(masks[lesion])
        polygons = [
            (contour * scale).round().astype(np.int32) for contour in find_contours(masks[lesion])
        ]
        cv2.polylines(overlay, polygons, True, get_lesion_color(lesion, lesions), 1, cv2.LINE_AA)
    return overlay


def render_heat_map(
    probability_maps: Mapping[str, ProbabilityMap], lesions: Sequence[str]
) -> RgbaImage | None:
    """Color each pixel by its most probable lesion, with an alpha that rises with the probability.

    Args:
        probability_maps: Maps by lesion. A missing map counts as all zero.
        lesions: The model's lesions, which determine the colors.

    Returns:
        The heat map, or None if no probability reaches `MIN_HEAT_PROBABILITY`.
    """
    visible_lesions = [
        lesion
        for lesion in lesions
        if lesion in probability_maps and probability_maps[lesion].max() >= MIN_HEAT_PROBABILITY
    ]
    if not visible_lesions:
        return None
    stacked_maps = np.stack([probability_maps[lesion] for lesion in visible_lesions])
    max_probability = stacked_maps.max(axis=0)
    palette = np.array([get_lesion_color(lesion, lesions) for lesion in visible_lesions], np.uint8)
    alpha = (MAX_HEAT_ALPHA * max_probability**HEAT_GAMMA).astype(np.uint8)
    alpha[max_probability < MIN_HEAT_PROBABILITY] = 0
    return np.dstack([palette[stacked_maps.argmax(axis=0)], alpha])


def encode_mask_png(mask: MaskImage | None, geometry: CropGeometry) -> bytes:
    """Return a crop's `mask` as a PNG in the image's coordinates; all zero if `mask` is None."""
    if mask is None:
        return _encode_empty_mask_png(geometry.width, geometry.height)
    return encode_png(geometry.warp_mask_to_image(mask))


@lru_cache(32)
def _encode_empty_mask_png(width: int, height: int) -> bytes:
    return encode_png(np.zeros((height, width), np.uint8))
