"""The photograph for the demo and tests: a healthy left eye, by Mikael Häggström, CC0."""

from pathlib import Path

from pdrscan.core.arrays import RgbImage
from pdrscan.imaging.io.reader import read_image

SAMPLE_IMAGE_PATH = Path(__file__).parent / "sample" / "retina.jpg"


def load_sample_image() -> RgbImage:
    """Return the sample photograph, of shape (1411, 1411, 3)."""
    return read_image(SAMPLE_IMAGE_PATH).pixels
