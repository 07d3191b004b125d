import cv2
import numpy as np
import pytest
from helpers import save_image
from PIL import Image

from pdrscan.datasets.masks import read_mask

SQUARE = np.pad(np.ones((10, 10), np.uint8), 10)


def make_palette_image(indices, colors):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(colors)
    return image


def make_rgba_layer(color, transparent_color=(0, 0, 0)):
    rgb = np.where(SQUARE[..., None], color, transparent_color)
    return np.dstack([rgb, SQUARE * 255]).astype(np.uint8)


MASKS = {
    "0/1": SQUARE,
    "0/255": SQUARE * 255,
    "1-bit": SQUARE > 0,
    "16-bit": SQUARE.astype(np.uint16) * 65535,
    "palette": make_palette_image(SQUARE, [0, 0, 0, 128, 0, 0]),
    "inverted palette": make_palette_image(1 - SQUARE, [255, 255, 255, 0, 0, 0]),
    "red on black": make_rgba_layer((255, 0, 0))[..., :3],
    "opaque RGBA": np.dstack([SQUARE * 255] * 3 + [SQUARE * 0 + 255]),
    "white on transparent": make_rgba_layer((255, 255, 255), (255, 255, 255)),
    "black on transparent": make_rgba_layer((0, 0, 0), (255, 255, 255)),
    "soft edges": np.maximum(SQUARE * 200, cv2.blur(SQUARE * 255, (5, 5))),
}


@pytest.mark.parametrize("pixel_format", MASKS)
def test_read_mask_normalizes_format(pixel_format, tmp_path):
    path = save_image(MASKS[pixel_format], tmp_path / "mask.png")
    assert np.array_equal(read_mask(path), SQUARE * 255)


def test_read_mask_keeps_ignore_value(tmp_path):
    path = save_image(SQUARE * 127, tmp_path / "mask.png")
    assert np.array_equal(read_mask(path), SQUARE * 127)
