"""Every raster encoding of one photograph decodes to the same upright sRGB pixels."""

import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from helpers import save_image
from PIL import ExifTags, Image, ImageCms

from pdrscan.core.errors import ImageReadError
from pdrscan.imaging.io.reader import read_image

Transpose = Image.Transpose
STORED_TRANSPOSE_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_90,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_270,
}


@pytest.fixture(scope="module")
def pixels(retina_image):
    return cv2.resize(retina_image, (320, 256), interpolation=cv2.INTER_AREA)


def assert_same_image(decoded, expected):
    assert (decoded.height, decoded.width) == expected.shape[:2]
    assert np.abs(decoded.pixels.astype(int) - expected).mean() < 2


def widen_samples(pixels, bit_depth):
    return (pixels * ((2**bit_depth - 1) / 255)).round().astype(np.uint16)


def make_swapped_profile():
    """Return sRGB with its red and blue primaries exchanged."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red_index, blue_index = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red_index], profile[blue_index] = profile[blue_index], profile[red_index]
    return bytes(profile)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *((suffix, "RGB") for suffix in (".JPG", ".bmp", ".webp", ".tif", ".avif", ".jp2")),
        (".png", "RGBA"),
        (".jpg", "CMYK"),
    ],
)
def test_read_image_decodes_format(suffix, mode, pixels, tmp_path):
    path = save_image(Image.fromarray(pixels).convert(mode), tmp_path / f"eye{suffix}", quality=95)
    assert_same_image(read_image(path), pixels)
    assert_same_image(read_image(path.read_bytes()), pixels)


def test_read_image_ignores_wrong_suffix(pixels, tmp_path):
    assert_same_image(read_image(save_image(pixels, tmp_path / "eye.jpg", format="PNG")), pixels)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", STORED_TRANSPOSE_BY_ORIENTATION)
def test_read_image_applies_orientation(orientation, suffix, pixels, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(pixels).transpose(STORED_TRANSPOSE_BY_ORIENTATION[orientation])
    path = save_image(stored, tmp_path / f"eye{suffix}", exif=exif, quality=95)
    assert_same_image(read_image(path), pixels)
    with Image.open(path) as image:
        assert_same_image(read_image(image), pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_read_image_infers_bit_depth(bit_depth, suffix, pixels, tmp_path):
    cv2.imwrite(tmp_path / f"eye{suffix}", widen_samples(pixels[..., ::-1], bit_depth))
    assert_same_image(read_image(tmp_path / f"eye{suffix}"), pixels)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("planar_configuration", ["contig", "separate"])
def test_read_image_decodes_rotated_16_bit_tiff(
    planar_configuration, compression, pixels, tmp_path
):
    samples = widen_samples(np.rot90(pixels), 12)
    tifffile.imwrite(
        tmp_path / "eye.tif",
        np.moveaxis(samples, -1, 0) if planar_configuration == "separate" else samples,
        photometric="rgb",
        planarconfig=planar_configuration,
        compression=compression,
        extratags=[(ExifTags.Base.Orientation, "H", 1, 6)],
    )
    assert_same_image(read_image(tmp_path / "eye.tif"), pixels)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_read_image_applies_icc_profile(suffix, pixels, tmp_path):
    path = save_image(
        pixels[..., ::-1], tmp_path / f"eye{suffix}", icc_profile=make_swapped_profile(), quality=98
    )
    assert_same_image(read_image(path), pixels)


def test_read_image_ignores_damaged_icc_profile(pixels, tmp_path):
    path = save_image(pixels, tmp_path / "eye.png", icc_profile=b"damaged")
    assert np.array_equal(read_image(path).pixels, pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_image_skips_leading_thumbnail(dtype, pixels, tmp_path):
    with tifffile.TiffWriter(tmp_path / "eye.tif") as writer:
        writer.write(pixels[::4, ::4], subfiletype=1)
        writer.write(pixels.astype(dtype))
    assert_same_image(read_image(tmp_path / "eye.tif"), pixels)


@pytest.mark.parametrize("format_name", ["MPO", "TIFF", "GIF"])
def test_read_image_rejects_second_full_size_frame(format_name, pixels, tmp_path):
    frames = {"save_all": True, "append_images": [Image.fromarray(pixels[::-1])]}
    path = save_image(pixels, tmp_path / "stereo.jpg", format=format_name, **frames)
    with pytest.raises(ImageReadError, match=r"stereo\.jpg: the file holds 2 images"):
        read_image(path)


def test_read_image_accepts_mpo_preview(pixels, tmp_path):
    frames = {"save_all": True, "append_images": [Image.fromarray(pixels[::4, ::4])]}
    path = save_image(pixels, tmp_path / "eye.jpg", format="MPO", quality=95, **frames)
    assert_same_image(read_image(path), pixels)


def test_read_image_accepts_mpo_with_stripped_thumbnail(pixels):
    stream = io.BytesIO()
    image = Image.fromarray(pixels)
    image.save(stream, "MPO", save_all=True, append_images=[image], quality=95)
    content = stream.getvalue()
    first_frame_length = Image.open(stream).mpinfo[0xB002][0]["Size"]
    second_entry_offset = content.index(struct.pack("<LL", 0x030000, first_frame_length)) + 16
    stripped = bytearray(content[:first_frame_length])
    struct.pack_into("<L", stripped, second_entry_offset, 0x010001)  # "Large Thumbnail"
    assert_same_image(read_image(bytes(stripped)), pixels)
