"""Parsing DICOM files and decoding their pixel data."""

import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from PIL import ExifTags
from pydicom import Dataset, uid
from pydicom.encaps import generate_fragments, get_frame, parse_basic_offsets
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

from pdrscan.core.errors import ImageReadError, NotAnImageError
from pdrscan.imaging.io.color_profile import convert_to_srgb
from pdrscan.imaging.io.decoded_image import (
    DecodedImage,
    check_frame_count,
    check_image_size,
    decode_array,
)
from pdrscan.imaging.io.dicom_metadata import WIDE_FIELD_SOP_CLASSES, get_sop_class
from pdrscan.imaging.io.raster import decode_jpeg, decode_raster, open_raster

PHOTOGRAPH_SOP_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    *WIDE_FIELD_SOP_CLASSES,
)
# pydicom has no decoder for these two groups of transfer syntaxes; Pillow reads their streams.
PROGRESSIVE_JPEG_SYNTAXES = (uid.UID("1.2.840.10008.1.2.4.53"), uid.UID("1.2.840.10008.1.2.4.55"))
HTJ2K_SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
FRAME_SIGNATURES = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")
PREAMBLE = bytes(128)

# pydicom reports each non-conformant value, which may be a patient's name or id.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").propagate = False


def parse_dicom(source: Path | bytes, header: bytes) -> Dataset:
    """Parse a DICOM file, with or without preamble and file meta information.

    Args:
        source: The file or its content. Large values are read on first access.
        header: The first bytes of `source`.
    """
    if header.startswith(b"DICM") and header[128:132] != b"DICM":
        source = PREAMBLE + (source.read_bytes() if isinstance(source, Path) else source)

    def read_dataset(**options: Any) -> Dataset:
        file = source if isinstance(source, Path) else io.BytesIO(source)
        return pydicom.dcmread(file, force=True, **options)

    # pydicom discards every element if compressed pixel data is truncated.
    return read_dataset(defer_size="64 KB") or read_dataset(stop_before_pixels=True)


def decode_dicom(dataset: Dataset, min_side: int | None) -> DecodedImage:
    """Decode the only frame of `dataset` to sRGB, without modifying `dataset`.

    Args:
        dataset: A parsed DICOM object.
        min_side: Allows downscaling as long as both sides stay at least this long.

    Raises:
        NotAnImageError: The SOP class is not that of a photograph.
        ImageReadError: The pixel data is missing, too large, or holds several frames.
    """
    _check_is_photograph(dataset)
    check_frame_count(int(dataset.get("NumberOfFrames") or 1))
    check_image_size(dataset.Columns, dataset.Rows)
    file_meta = getattr(dataset, "file_meta", {})
    syntax = uid.UID(file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    check_frame_count(_count_stored_frames(dataset, syntax))
    return convert_to_srgb(_decode_frame(dataset, syntax, min_side), dataset.get("ICCProfile"))


def _check_is_photograph(dataset: Dataset) -> None:
    sop_class = get_sop_class(dataset)
    is_other_class = bool(sop_class) and sop_class not in PHOTOGRAPH_SOP_CLASSES
    is_standard_class = sop_class.name != sop_class  # a private class may hold a photograph
    if is_other_class and is_standard_class:
        raise NotAnImageError(f"a DICOM object of class {sop_class.name}")
    if "PixelData" not in dataset:
        if is_other_class:
            raise NotAnImageError("a DICOM object with no image")
        raise ImageReadError("the DICOM file has no pixel data; it may be truncated")


def _count_stored_frames(dataset: Dataset, syntax: uid.UID) -> int:
    """Count the frames in the pixel data itself, since Number of Frames may be missing or wrong."""
    if not syntax.is_compressed:
        frame_bits = dataset.Rows * dataset.Columns * dataset.BitsAllocated
        frame_bits *= dataset.get("SamplesPerPixel") or 1
        unpadded_length = len(dataset.PixelData) - (frame_bits // 8) % 2
        if 8 * len(dataset.PixelData) < frame_bits and dataset.PhotometricInterpretation == "RGB":
            raise ImageReadError("the pixel data is truncated")
        return int(8 * unpadded_length // frame_bits)
    stream = io.BytesIO(dataset.PixelData)
    parse_basic_offsets(stream)  # advances `stream` to the first fragment
    return sum(
        syntax == uid.RLELossless or fragment.startswith(FRAME_SIGNATURES)
        for fragment in generate_fragments(stream)
    )


def _decode_frame(dataset: Dataset, syntax: uid.UID, min_side: int | None) -> DecodedImage:
    photometric = dataset.PhotometricInterpretation
    if syntax == uid.JPEGBaseline8Bit or syntax in PROGRESSIVE_JPEG_SYNTAXES:
        jpeg = open_raster(_open_frame(dataset))
        # Only luminance and chrominance are subsampled, whatever Photometric Interpretation says.
        is_subsampled = len({layer[1:3] for layer in getattr(jpeg, "layer", ())}) > 1
        if photometric.startswith("YBR") or is_subsampled or syntax != uid.JPEGBaseline8Bit:
            jpeg.getexif().pop(ExifTags.Base.Orientation, None)  # DICOM viewers ignore it
            return decode_jpeg(jpeg, min_side)
    if syntax in HTJ2K_SYNTAXES:
        return decode_raster(_open_frame(dataset), min_side)
    pixels, _ = get_decoder(syntax).as_array(dataset)  # converts YBR to RGB
    if photometric == "PALETTE COLOR":
        return decode_array(apply_color_lut(pixels, dataset))
    # 16 is also written for narrower samples, so only a smaller Bits Stored is trusted.
    decoded = decode_array(pixels, dataset.BitsStored if dataset.BitsStored < 16 else None)
    return decode_array(np.invert(decoded.pixels)) if photometric == "MONOCHROME1" else decoded


def _open_frame(dataset: Dataset) -> io.BytesIO:
    return io.BytesIO(get_frame(dataset.PixelData, 0, number_of_frames=1))
