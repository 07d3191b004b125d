"""Decoding raster formats (JPEG, PNG, TIFF and others) and PIL images."""

from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, MpoImagePlugin, TiffImagePlugin

from pdrscan.core.errors import ImageReadError
from pdrscan.imaging.io.color_profile import convert_to_srgb
from pdrscan.imaging.io.decoded_image import (
    MAX_MEGAPIXELS,
    DecodedImage,
    check_frame_count,
    check_image_size,
    decode_array,
)

RASTER_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "JPEG2000", "PPM", "GIF", "AVIF")
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
MP_ENTRY_TAG = 0xB002
MAX_PREVIEW_AREA_FRACTION = 0.5  # of the largest frame


def decode_raster(file: BinaryIO, min_side: int | None) -> DecodedImage:
    """Decode the full-size frame of a raster file, upright and in sRGB.

    Args:
        file: A seekable stream in one of `RASTER_FORMATS`.
        min_side: Allows downscaling as long as both sides stay at least this long.

    Raises:
        ImageReadError: The image is too large, or the file holds several full-size frames.
    """
    image = open_raster(file)
    icc_profile = image.info.get("icc_profile")
    if image.format in ("JPEG", "MPO"):
        decoded = decode_jpeg(image, min_side)
    elif _has_16_bit_samples(image):
        decoded = _decode_16_bits(file, image)
    else:
        ImageOps.exif_transpose(image, in_place=True)
        decoded = _convert_to_rgb(image, min_side)
    return convert_to_srgb(decoded, icc_profile)


def decode_pil_image(image: Image.Image, min_side: int | None) -> DecodedImage:
    """Convert the current frame of `image` to upright sRGB, without modifying `image`."""
    check_image_size(*image.size)
    decoded = _convert_to_rgb(ImageOps.exif_transpose(image), min_side)
    return convert_to_srgb(decoded, image.info.get("icc_profile"))


def open_raster(file: BinaryIO) -> Image.Image:
    """Parse the header of `file` and select its only full-size frame, without decoding it."""
    try:
        image = Image.open(file, formats=RASTER_FORMATS)
    except Image.DecompressionBombError as error:
        raise ImageReadError(f"over the limit of {MAX_MEGAPIXELS} megapixels") from error
    check_image_size(*image.size)
    if getattr(image, "is_animated", False):
        _seek_full_size_frame(image)
        check_image_size(*image.size)
    return image


def decode_jpeg(image: Image.Image, min_side: int | None) -> DecodedImage:
    """Decode an opened JPEG upright, at the smallest DCT scale that `min_side` allows."""
    width, height = image.size
    if min_side:
        image.draft("RGB", (min_side, min_side))
    reduction = round(width / image.width)
    if image.getexif().get(ExifTags.Base.Orientation) in TRANSPOSING_ORIENTATIONS:
        width, height = height, width
    ImageOps.exif_transpose(image, in_place=True)
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return DecodedImage(pixels, width, height, reduction)


def _convert_to_rgb(image: Image.Image, min_side: int | None) -> DecodedImage:
    if image.mode != "RGB" and not image.mode.startswith(("I", "F")):
        return decode_array(np.asarray(image.convert("RGBA")))
    if image.mode == "RGB" and min_side and (reduction := min(image.size) // min_side) > 1:
        return DecodedImage(np.asarray(image.reduce(reduction)), *image.size, reduction)
    return decode_array(np.asarray(image))


def _has_16_bit_samples(image: Image.Image) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)  # type: ignore[attr-defined]


def _decode_16_bits(file: BinaryIO, image: Image.Image) -> DecodedImage:
    """Bypass Pillow, which keeps only the high byte and so leaves a 12-bit image nearly black."""
    frame_index = image.tell()
    if isinstance(image, TiffImagePlugin.TiffImageFile) and _is_planar(image):
        return _decode_planar_tiff(file, image)
    file.seek(0)
    is_decoded, frames = cv2.imdecodemulti(
        np.frombuffer(file.read(), np.uint8),
        cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR,
        range=(frame_index, frame_index + 1),
    )
    if not is_decoded:
        raise ImageReadError("the 16-bit image is truncated or damaged")
    return decode_array(cv2.cvtColor(frames[0], cv2.COLOR_BGR2RGB))


def _is_planar(image: TiffImagePlugin.TiffImageFile) -> bool:
    has_separate_planes = image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    return has_separate_planes and len(image.getbands()) > 1


def _decode_planar_tiff(file: BinaryIO, image: Image.Image) -> DecodedImage:
    """Bypass OpenCV, which reads separate 16-bit colour planes as interleaved samples."""
    import tifffile  # slow to import, and rarely needed

    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    planes = tifffile.imread(file, key=image.tell())
    stored_image = Image.fromarray(decode_array(np.moveaxis(planes[:3], 0, -1)).pixels)
    stored_image.getexif()[ExifTags.Base.Orientation] = orientation
    return decode_pil_image(stored_image, None)


def _seek_full_size_frame(image: Image.Image) -> None:
    frame_areas = {}
    for frame_index in _list_frame_indices(image):
        image.seek(frame_index)
        frame_areas[frame_index] = image.width * image.height
    max_preview_area = MAX_PREVIEW_AREA_FRACTION * max(frame_areas.values())
    full_size_indices = [index for index, area in frame_areas.items() if area > max_preview_area]
    check_frame_count(len(full_size_indices))
    image.seek(full_size_indices[0])


def _list_frame_indices(image: Image.Image) -> list[int]:
    """Omit the frames that an MPO file declares as thumbnails, which editors often strip."""
    if isinstance(image, MpoImagePlugin.MpoImageFile) and image.mpinfo:
        return [
            index
            for index, entry in enumerate(image.mpinfo[MP_ENTRY_TAG])
            if index == 0 or "Thumbnail" not in entry["Attribute"]["MPType"]
        ]
    return list(range(getattr(image, "n_frames", 1)))
