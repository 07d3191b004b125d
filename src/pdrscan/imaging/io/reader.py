"""Opening any supported input as an image, or raising an error that names the cause."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, UnidentifiedImageError

from pdrscan.core.arrays import NumericArray
from pdrscan.core.errors import ImageReadError, NotAnImageError
from pdrscan.core.result import ImageMetadata
from pdrscan.imaging.io.decoded_image import DecodedImage, OpenedImage, decode_array
from pdrscan.imaging.io.raster import decode_pil_image, decode_raster

if TYPE_CHECKING:
    from pydicom import Dataset

type ImageSource = Path | bytes | NumericArray | Image.Image | Dataset

# A file with one of these suffixes or signatures is an image: if unreadable, it is an error.
IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm",
    ".jp2", ".j2k", ".dcm", ".dicom", ".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".cr3",
    ".nef", ".arw", ".raw", ".mpo",
}  # fmt: skip
IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|GIF8|RIFF....WEBP|\xff\x4f\xff\x51|\xff\x0a|8BPS"
    rb"|\0\0\0\x0c(jP  |JXL )|....ftyp(hei[cmsx]|hev[cx]|m[is]f1|avi[fs]|crx )",
    re.DOTALL,
)
# The prefix with or without its preamble, or an element of group 2 or 8 with a VR or short length.
DICOM_SIGNATURE = re.compile(
    rb".{128}DICM|DICM\x02\0|[\x02\x08]\0.[\0\x01]([A-Z]{2}|.\0\0\0)", re.DOTALL
)
HEADER_LENGTH = 132


def open_image(source: ImageSource) -> OpenedImage:
    """Parse the metadata of `source` once, and defer decoding its pixels.

    Args:
        source: A file, the content of one, an array, a PIL image or a pydicom data set.

    Raises:
        NotAnImageError: `source` is a special file. `decode` raises it for other non-images.
        ImageReadError: `source` is missing, empty or damaged.
    """
    path = source if isinstance(source, Path) else None
    with _translate_errors(path):
        opened = _open_source(source)
    return replace(opened, decode=_translate_errors(path)(opened.decode))


def read_image(source: ImageSource, min_side: int | None = None) -> DecodedImage:
    """Decode `source` to upright 8-bit sRGB.

    Args:
        source: As for `open_image`.
        min_side: Allows downscaling as long as both sides stay at least this long.

    Raises:
        ImageReadError: `source` cannot be decoded; `NotAnImageError` if it holds no image.
    """
    return open_image(source).decode(min_side)


def read_metadata(path: Path) -> ImageMetadata:
    """Return the DICOM metadata of `path` without decoding it; blank for any other file."""
    with suppress(ImageReadError):
        return open_image(path).metadata
    return ImageMetadata()


@contextmanager
def _translate_errors(path: Path | None) -> Iterator[None]:
    try:
        yield
    except ImageReadError as error:
        raise type(error)(error.cause, path) from error
    except Exception as error:  # decoders raise every type of exception on damaged input
        cause = getattr(error, "strerror", None) or f"cannot be decoded: {error}"
        raise ImageReadError(" ".join(cause.split()), path) from error


def _open_source(source: ImageSource) -> OpenedImage:
    if isinstance(source, np.ndarray):
        return OpenedImage(decode=lambda _min_side: decode_array(source))
    if isinstance(source, Image.Image):
        return OpenedImage(decode=partial(decode_pil_image, source))
    if isinstance(source, Path | bytes):
        header = _read_header(source)
        if not header:
            raise ImageReadError("the file is empty")
        if not DICOM_SIGNATURE.match(header):
            return OpenedImage(decode=partial(_decode_raster_source, source, header))
    # pydicom is slow to import.
    from pdrscan.imaging.io.dicom import decode_dicom, parse_dicom
    from pdrscan.imaging.io.dicom_metadata import extract_metadata

    dataset = parse_dicom(source, header) if isinstance(source, Path | bytes) else source
    return OpenedImage(
        decode=partial(decode_dicom, dataset),
        metadata=extract_metadata(dataset),
        dicom_dataset=dataset,
    )


def _read_header(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:HEADER_LENGTH]
    source.stat()  # raises for a missing file or a dangling link
    if source.is_dir():
        raise ImageReadError("the directory cannot be listed")
    if not source.is_file():
        raise NotAnImageError("a pipe, socket or device")
    with source.open("rb") as file:
        return file.read(HEADER_LENGTH)


def _decode_raster_source(
    source: Path | bytes, header: bytes, min_side: int | None
) -> DecodedImage:
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            return decode_raster(file, min_side)
    except UnidentifiedImageError as error:
        if isinstance(source, bytes) or _has_image_name(source) or IMAGE_SIGNATURE.match(header):
            raise ImageReadError("damaged, or in a format that pdrscan does not read") from error
        raise NotAnImageError("not an image file") from error


def _has_image_name(path: Path) -> bool:
    is_apple_double = path.name.startswith("._")  # macOS stores a file's attributes in these
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_apple_double
