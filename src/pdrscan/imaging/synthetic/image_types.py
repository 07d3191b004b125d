"""Rendering a fundus crop as an image of a type that screening does not support."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from pdrscan.core.arrays import MaskImage, RgbImage
from pdrscan.core.labels import ImageType
from pdrscan.imaging.synthetic import out_of_range
from pdrscan.imaging.synthetic.non_fundus import generate_non_fundus_image

MIN_RED_TO_BLUE_RATIO = 1.4  # a greyer crop with permuted channels would still look real


def render_image_type(
    image: RgbImage, fov_mask: MaskImage, image_type: ImageType, rng: np.random.Generator
) -> tuple[RgbImage, MaskImage, ImageType]:
    """Return a synthetic image of `image_type`, its mask, and the type that was rendered.

    Args:
        image: A square fundus crop.
        fov_mask: Its field of view.
        image_type: `FALSE_COLOR` is rendered as `MONOCHROME` if `image` is nearly gray.
        rng: Determines the result.
    """
    size = len(image)
    red, _, blue, _ = cv2.mean(image, fov_mask)
    if image_type == ImageType.FALSE_COLOR and red < MIN_RED_TO_BLUE_RATIO * blue:
        image_type = ImageType.MONOCHROME
    match image_type:
        case ImageType.MONOCHROME:
            image = out_of_range.convert_to_monochrome(image, rng)
        case ImageType.FALSE_COLOR:
            image = out_of_range.apply_false_colors(image, rng)
        case ImageType.FILTERED:
            image = out_of_range.apply_high_pass_filter(image, rng)
        case ImageType.EXTERNAL_EYE:
            image = out_of_range.draw_external_eye(size, rng)
        case ImageType.COMPOSITE:
            figure = out_of_range.tile_images([image, image[:, ::-1], image[::-1]], rng)
            image, fov_mask = _fit_to_square(figure, size)
        case _:
            image, fov_mask = generate_non_fundus_image(image, fov_mask, rng)
    return image & fov_mask[..., None], fov_mask, image_type


def _fit_to_square(figure: RgbImage, size: int) -> tuple[RgbImage, MaskImage]:
    opaque = Image.fromarray(figure).convert("RGBA")
    square = ImageOps.pad(opaque, (size, size), Image.Resampling.BOX)
    return np.asarray(square.convert("RGB")), np.asarray(square.getchannel("A"))
