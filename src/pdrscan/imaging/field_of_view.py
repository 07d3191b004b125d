"""Detection of the field of view: the lit part of an image, without margins or burnt-in text."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from cv2.typing import MatLike, Rect
from PIL import Image

from pdrscan.core.arrays import FloatArray, RgbImage

SEARCH_SIZE = 320  # the shorter side of the thumbnail that is searched
MARGIN_TOLERANCE = 5  # grey levels: low, so that the dim side of a dark image stays in the field
MAX_MARGIN_ROUGHNESS = 10  # grey levels between neighbouring pixels
HALO_FRACTION = 0.1  # of the image's mean brightness
MAX_DARK_MARGIN_LEVEL = 40
MIN_RETINA_REDNESS = 20  # red minus blue, in grey levels
MIN_FIELD_AREA = 0.02  # of the image
MAX_ROUND_FILL = 0.96  # of the bounding box; a fuller outline includes a corner
MIN_MIRROR_OVERLAP, MIN_ROTATION_OVERLAP = 0.975, 0.95
FOGGED_MARGIN_THRESHOLDS = (6, 10, 16, 25, 40)  # grey levels
MIN_FOGGED_EDGE_STEP = 12  # grey levels
MIN_FOGGED_FIELD_AREA = 0.2  # of the search box
MIN_SECOND_FIELD_AREA, MIN_SECOND_FIELD_ROUNDNESS = 0.15, 0.55
EDGE_SEARCH_BAND = 0.04  # of the radius, to each side of the approximate edge
MIN_EDGE_CHROMA = 2  # grey levels


@dataclass(frozen=True)
class FieldOfView:
    outline: FloatArray  # convex, as (x, y) points
    field_count: int = 1  # above 1 in a figure of several photographs; `outline` is the largest

    @property
    def side(self) -> float:
        """The longer side of the bounding box of `outline`."""
        return float(np.ptp(self.outline, axis=0).max())


def detect_field_of_view(image: RgbImage) -> FieldOfView:
    """Return the field of view of `image`, which is the whole image if it has no margin."""
    height, width = image.shape[:2]
    thumbnail = _resize_for_search(image)
    whole_box = (0, 0, thumbnail.shape[1], thumbnail.shape[0])
    contours = _find_fields_in_uniform_margin(thumbnail, whole_box)
    if not contours or not _is_field_shaped(contours[0]):
        # The second box is that of a slide on a page.
        for box in (whole_box, *map(cv2.boundingRect, contours[:1])):
            if fogged_contours := _find_fields_in_fogged_margin(thumbnail, box):
                contours = max(fogged_contours, contours, key=partial(_count_fields, thumbnail))
                break
    if not contours:
        return FieldOfView(np.array([[0, 0], [width, 0], [width, height], [0, height]], float))
    scale = np.array([width / thumbnail.shape[1], height / thumbnail.shape[0]])
    outline = (cv2.convexHull(contours[0]).reshape(-1, 2) + 0.5) * scale
    return FieldOfView(_refine_outline(outline, image), _count_fields(thumbnail, contours))


def _resize_for_search(image: RgbImage) -> MatLike:
    height, width = image.shape[:2]
    scale = min(SEARCH_SIZE / min(height, width), 4 * SEARCH_SIZE / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return cv2.blur(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR), (3, 3))


def _find_fields_in_uniform_margin(thumbnail: MatLike, box: Rect) -> list[MatLike]:
    foreground: MatLike = np.full(thumbnail.shape[:2], 255, np.uint8)
    contours: list[MatLike] = []
    # Two passes, since a grey page may surround the camera's own black margin.
    for _ in range(2):
        corner_colors = _get_corner_colors(thumbnail, box)
        margin_color = np.median(corner_colors, axis=0)
        is_matching = np.abs(corner_colors - margin_color).max(axis=1) <= MARGIN_TOLERANCE
        if is_matching.sum() < 2 or margin_color[0] - margin_color[2] >= MIN_RETINA_REDNESS:
            break
        tolerance = MARGIN_TOLERANCE
        if margin_color.max() < MAX_DARK_MARGIN_LEVEL:
            # A bright field has a dim halo, which belongs to the margin.
            brightness = float(max(cv2.mean(thumbnail)[:3] - margin_color))
            tolerance = max(tolerance, round(HALO_FRACTION * brightness))
        is_margin = cv2.inRange(thumbnail, margin_color - tolerance, margin_color + tolerance)
        foreground = cv2.subtract(foreground, is_margin)
        if not (inner_contours := _find_solid_contours(foreground)):
            break
        contours = inner_contours
        box = cv2.boundingRect(contours[0])
    return contours


def _find_fields_in_fogged_margin(thumbnail: MatLike, box: Rect) -> list[MatLike]:
    """Separate a field from a margin of uneven colour, as on a scanned slide.

    Returns no contour unless the field is round and has a sharp edge. Otherwise the bright
    centre of a tight crop would pass for the field, and its periphery would go unscreened.
    """
    left, top, width, height = box
    region = np.s_[top : top + height, left : left + width]
    corners = _get_corner_colors(thumbnail, box).reshape(2, 2, 3).astype(np.uint8)
    margin = Image.fromarray(corners).resize(
        (width, height), Image.Resampling.BILINEAR, box=(0.5, 0.5, 1.5, 1.5)
    )
    distances = np.zeros(thumbnail.shape[:2], np.uint8)
    distances[region] = cv2.absdiff(thumbnail[region], np.asarray(margin)).max(axis=2)
    # The lowest threshold that separates a field keeps most of its dim side.
    for threshold in FOGGED_MARGIN_THRESHOLDS:
        _, foreground = cv2.threshold(distances, threshold, 255, cv2.THRESH_BINARY)
        contours = _find_solid_contours(foreground)
        if sum(map(cv2.contourArea, contours)) < MIN_FOGGED_FIELD_AREA * width * height:
            break
        edge_step = _measure_edge_step(distances, contours[0])
        if _is_field_shaped(contours[0]) and edge_step >= max(threshold, MIN_FOGGED_EDGE_STEP):
            return contours
    return []


def _is_field_shaped(contour: MatLike) -> bool:
    """Whether the hull of `contour` is symmetric and has no corners, like a truncated ellipse."""
    left, top, width, height = cv2.boundingRect(contour)
    hull = cv2.convexHull(contour) - np.array([left, top], np.int32)
    mask = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), hull, (255,))
    area, symmetric_area = cv2.countNonZero(mask), cv2.countNonZero(mask & mask[:, ::-1])
    rotated_area = cv2.countNonZero(mask & mask[::-1, ::-1])
    is_symmetric = symmetric_area >= MIN_MIRROR_OVERLAP * area
    is_centered = rotated_area >= MIN_ROTATION_OVERLAP * area
    return is_symmetric and is_centered and area <= MAX_ROUND_FILL * mask.size


def _measure_edge_step(distances: MatLike, contour: MatLike) -> float:
    """Return the lower quartile of the local range of `distances` along `contour`."""
    edge = cv2.drawContours(np.zeros_like(distances), [contour], 0, (255,))
    local_range = cv2.morphologyEx(distances, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    interior = np.s_[2:-2, 2:-2]  # a field that the image border truncates has no edge there
    steps = local_range[interior][edge[interior] > 0]
    return float(np.quantile(steps, 0.25)) if steps.size else 0.0


def _get_corner_colors(thumbnail: MatLike, box: Rect) -> FloatArray:
    """Return the colour at each corner of `box`, row by row, avoiding any burnt-in text."""
    left, top, width, height = box
    region = thumbnail[top : top + height, left : left + width]
    inset = min(width, height) // 40
    colors = []
    for flipped in (region, region[:, ::-1], region[::-1], region[::-1, ::-1]):
        patch = np.ascontiguousarray(flipped[: 3 * inset + 1, : 3 * inset + 1])
        roughness = cv2.morphologyEx(patch, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(axis=2)
        is_text = roughness[inset, inset] > MAX_MARGIN_ROUGHNESS
        colors.append(patch.reshape(-1, 3)[roughness.argmin()] if is_text else patch[inset, inset])
    return np.array(colors, np.float64)


def _find_solid_contours(foreground: MatLike) -> list[MatLike]:
    """Return the contours of at least MIN_FIELD_AREA, the largest first."""
    # Text and the camera's orientation notch have mostly margin around them.
    _, is_dense = cv2.threshold(cv2.blur(foreground, (31, 31)), 115, 255, cv2.THRESH_BINARY)
    solid = cv2.bitwise_and(foreground, is_dense)
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    large = (c for c in contours if cv2.contourArea(c) >= MIN_FIELD_AREA * foreground.size)
    return sorted(large, key=cv2.contourArea, reverse=True)


def _count_fields(thumbnail: MatLike, contours: list[MatLike]) -> int:
    """Count the largest contour, and each other that is compact, reddish and comparably large."""
    field_count = 1
    for contour in contours[1:]:
        area, (_, radius) = cv2.contourArea(contour), cv2.minEnclosingCircle(contour)
        left, top, width, height = cv2.boundingRect(contour)
        red, _, blue, _ = cv2.mean(thumbnail[top : top + height, left : left + width])
        field_count += (
            area >= MIN_SECOND_FIELD_AREA * cv2.contourArea(contours[0])
            and area >= MIN_SECOND_FIELD_ROUNDNESS * np.pi * radius**2
            and red > blue + MARGIN_TOLERANCE
        )
    return field_count


def _refine_outline(outline: FloatArray, image: RgbImage) -> FloatArray:
    """Scale `outline` to the sub-pixel edges, since a shift of half a pixel can move a score."""
    low, high = outline.min(axis=0), outline.max(axis=0)
    center, radii = (low + high) / 2, (high - low) / 2
    radii_before, radii_after = np.transpose(
        [
            [_locate_edge(image, center, direction, radius) for direction in (-axis, axis)]
            for axis, radius in zip(np.eye(2), radii, strict=True)
        ]
    )
    scale = (radii_before + radii_after) / (high - low)
    return np.asarray(center - radii_before + (outline - low) * scale)


def _locate_edge(
    image: RgbImage, center: FloatArray, direction: FloatArray, radius: float
) -> float:
    """Return the distance from `center` at which the chroma halves. Grey margins have none."""
    distances = radius * np.linspace(1 + EDGE_SEARCH_BAND, 1 - EDGE_SEARCH_BAND, 160)
    lateral_offsets = radius * np.linspace(-EDGE_SEARCH_BAND, EDGE_SEARCH_BAND, 48)
    radial_points = center - 0.5 + distances[:, None, None] * direction
    points = radial_points + lateral_offsets[:, None] * direction[::-1]
    strip = cv2.remap(image, points.astype(np.float32), None, cv2.INTER_LINEAR)
    chroma = np.ptp(cv2.reduce(strip, 1, cv2.REDUCE_AVG, dtype=cv2.CV_64F)[:, 0], axis=1)
    half_chroma = chroma[-40:].mean() / 2
    first_inside = int(np.argmax(chroma > half_chroma))
    if half_chroma < MIN_EDGE_CHROMA or not first_inside:
        return radius
    crossing = np.s_[first_inside - 1 : first_inside + 1]
    return float(np.interp(half_chroma, chroma[crossing], distances[crossing]))
