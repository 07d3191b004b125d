"""Network inputs from a fundus crop. Training and screening share this code."""

from typing import Literal, cast

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage
from pdrscan.imaging.geometry import resize_square
from pdrscan.imaging.illumination import Illumination, estimate_illumination, normalize_illumination

type Preprocessing = Literal["evened", "plain"]


def preprocess_image(
    image: RgbImage,
    fov_mask: MaskImage,
    preprocessing: Preprocessing,
    illumination: Illumination | None = None,
) -> FloatArray:
    """Return a float32 network input of the shape of `image`.

    Args:
        image: A fundus crop, or a patch of one.
        fov_mask: 255 inside the field of view.
        preprocessing: `evened` normalizes the illumination; `plain` scales to 0 to 1.
        illumination: For a patch, that of its crop. By default it is estimated from `image`.
    """
    if preprocessing == "plain":
        return image.astype(np.float32) / 255
    illumination = illumination or estimate_illumination(image, fov_mask)
    return normalize_illumination(image, fov_mask, illumination)


def resize_crop(image: RgbImage, fov_mask: MaskImage, size: int) -> tuple[RgbImage, MaskImage]:
    """Return both at `size` pixels. A pixel that is partly margin is outside the new mask."""
    _, resized_mask = cv2.threshold(resize_square(fov_mask, size), 254, 255, cv2.THRESH_BINARY)
    return resize_square(image, size), cast(MaskImage, resized_mask)
