"""Synthetic images that are not single color fundus photographs, to train the input gate."""

import cv2
import numpy as np

from pdrscan.core.arrays import RgbImage

CHANNEL_ORDERS = ((2, 1, 0), (2, 1, 0), (1, 0, 2), (1, 2, 0), (2, 0, 1))
COLOR_MAPS = (
    cv2.COLORMAP_JET,
    cv2.COLORMAP_JET,
    cv2.COLORMAP_TURBO,
    cv2.COLORMAP_HOT,
    cv2.COLORMAP_VIRIDIS,
    cv2.COLORMAP_RAINBOW,
)
SKIN_COLORS = ((235, 190, 165), (200, 140, 105), (150, 95, 65), (90, 55, 40), (205, 110, 70))
IRIS_COLORS = ((70, 42, 28), (35, 25, 22), (115, 80, 40), (95, 125, 150), (100, 115, 80))


def convert_to_monochrome(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return one mixture of the channels, as a red-free or infrared capture, at times tinted."""
    channel_weights = rng.dirichlet([0.5, 1.0, 0.2]) * rng.uniform(0.4, 1.8)
    tint = np.ones(3) if rng.random() < 0.6 else rng.uniform([0.2, 0.8, 0.2], [0.9, 1, 1])
    return np.asarray(cv2.transform(image, np.outer(tint, channel_weights)))


def apply_false_colors(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Return `image` with permuted channels, left as YCbCr, color-mapped or under a heat map."""
    kind, color_map = rng.integers(7), int(rng.choice(COLOR_MAPS))
    if kind < 2:
        return np.ascontiguousarray(image[..., rng.choice(CHANNEL_ORDERS)])
    if kind == 2:
        return np.ascontiguousarray(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]])
    if kind == 3:
        mapped = cv2.applyColorMap(cv2.equalizeHist(image[..., 1].copy()), color_map)
        return np.ascontiguousarray(mapped[..., ::-1])
    cell_count = int(rng.integers(5, 20))
    cells = rng.random((cell_count, cell_count)) ** rng.uniform(1, 8)
    heat = cv2.resize(cells, image.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    if rng.random() < 0.3:
        heat = 1 - heat
    overlay = cv2.applyColorMap((255 * heat).astype(np.uint8), color_map)[..., ::-1]
    opacity = rng.uniform(0.3, 0.6)
    return np.asarray(cv2.addWeighted(image, 1 - opacity, overlay, opacity, 0))


def apply_high_pass_filter(image: RgbImage, rng: np.random.Generator) -> RgbImage:
    """Subtract the local mean, as many published copies of public data sets do."""
    reduced = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(reduced, (0, 0), len(reduced) * rng.uniform(0.008, 0.05))
    local_mean, gain = cv2.resize(blurred, image.shape[1::-1]), rng.uniform(2, 5)
    return np.asarray(cv2.addWeighted(image, gain, local_mean, -gain, 128))


def tile_images(images: list[RgbImage], rng: np.random.Generator) -> RgbImage:
    """Return a figure of two to nine of `images`, which are square, side by side or in a grid."""
    row_count, column_count = rng.choice([(1, 2), (1, 2), (2, 1), (1, 3), (2, 2), (2, 3), (3, 3)])
    size = len(images[0])
    inset = int(size * rng.uniform(0, 0.15))
    tiles = [
        images[index % len(images)][inset : size - inset, inset : size - inset]
        for index in range(row_count * column_count)
    ]
    return np.vstack(
        [np.hstack(tiles[start::row_count][:column_count]) for start in range(row_count)]
    )


def draw_external_eye(size: int, rng: np.random.Generator) -> RgbImage:
    """Draw lids, lashes, sclera, iris and a pupil that may show the red reflex."""

    def draw_ellipse(canvas: RgbImage, axes: tuple[float, float], color: object) -> None:
        jittered = np.asarray(color) * rng.uniform(0.75, 1.1) * rng.uniform(0.92, 1.08, 3)
        box = centre.tolist(), (2 * axes[0], 2 * axes[1]), 0
        cv2.ellipse(canvas, box, jittered.clip(0, 255).tolist(), cv2.FILLED, cv2.LINE_AA)

    centre = size * rng.uniform(0.4, 0.6, 2)
    iris_radius = size * rng.uniform(0.12, 0.42)
    opening_axes = iris_radius * rng.uniform(2, 2.8), iris_radius * rng.uniform(0.75, 1.2)
    eye = np.zeros((size, size, 3), np.uint8)
    draw_ellipse(eye, (size, size), (225, 195, 175))
    draw_ellipse(eye, (iris_radius, iris_radius), rng.choice(IRIS_COLORS))
    pupil_radius = iris_radius * rng.uniform(0.25, 0.8)
    pupil_colors = ((10, 8, 8), (215, 90, 35), (170, 45, 20), (160, 145, 100))
    draw_ellipse(eye, (pupil_radius, pupil_radius), rng.choice(pupil_colors))
    for _ in range(rng.integers(1, 4)):
        reflex = (centre + rng.normal(0, pupil_radius / 3, 2)).astype(int).tolist()
        cv2.circle(eye, reflex, int(iris_radius * rng.uniform(0.03, 0.1)), (255,) * 3, cv2.FILLED)
    image, opening = np.zeros_like(eye), np.zeros_like(eye)
    draw_ellipse(image, (size, size), rng.choice(SKIN_COLORS))
    draw_ellipse(opening, opening_axes, (255, 255, 255))
    image = np.where(opening > 100, eye, image)
    for angle in rng.uniform(0, 2 * np.pi, rng.integers(20, 220)):
        direction = np.array([np.cos(angle), np.sin(angle)])
        root = centre + direction * opening_axes
        steps = (direction + rng.normal(0, 0.4, (3, 2))) * iris_radius * rng.uniform(0.05, 0.2)
        lash = np.vstack([root, root + steps.cumsum(0)]).astype(np.int32)
        cv2.polylines(image, [lash], False, (40, 25, 20), int(rng.integers(1, 4)), cv2.LINE_AA)
    shading = np.ones((size, size), np.float32)
    for cell_count in (3, 16, 70, 220):
        grain = rng.normal(0, rng.uniform(0, 0.12), (cell_count, cell_count)).astype(np.float32)
        shading += cv2.resize(grain, (size, size), interpolation=cv2.INTER_CUBIC)
    shaded = (image * shading[..., None]).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.GaussianBlur(shaded, (0, 0), rng.uniform(0.3, 1.7) ** 3))
