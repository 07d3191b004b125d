"""An unreadable input gives a result that names the cause."""

import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import save_dicom, save_image
from pydicom import uid

import pdrscan


def make_png_header(width, height):
    def encode_chunk(chunk_type, body):
        checksum = struct.pack(">I", zlib.crc32(chunk_type + body))
        return struct.pack(">I", len(body)) + chunk_type + body + checksum

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", header) + encode_chunk(b"IDAT", b"")


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)
    return path


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("filename", "content", "expected_flag", "expected_reason"),
    [
        ("empty.jpg", b"", "error", "empty"),
        ("text.png", b"some text", "error", "damaged"),
        ("heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "error", "format"),
        ("jpeg", b"\xff\xd8\xff\xe0", "error", "damaged"),
        ("large.png", make_png_header(13_000, 13_000), "error", "150 megapixels"),
        ("larger.png", make_png_header(60_000, 60_000), "error", "150 megapixels"),
        ("strip.png", make_png_header(20_000, 10), "error", "16384 per side"),
        ("notes.txt", b"some text", "skipped", "not an image"),
        ("video.mp4", b"\0\0\0\x18ftypisom", "skipped", "not an image"),
        ("._eye.jpg", b"\x00\x05\x16\x07", "skipped", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_screen_reports_bad_content(
    filename, content, expected_flag, expected_reason, model, tmp_path
):
    (tmp_path / filename).write_bytes(content)
    (result,) = pdrscan.screen(tmp_path, model)
    assert result.flag == expected_flag
    assert expected_reason in result.reason


def test_screen_reports_truncated_raster(retina_image, model, tmp_path):
    cv2.imwrite(tmp_path / "eye.png", retina_image[::4, ::4].astype(np.uint16) * 257)
    paths = [save_image(retina_image, tmp_path / "eye.jpg"), tmp_path / "eye.png"]
    for result in pdrscan.screen([truncate_file(path) for path in paths], model):
        assert result.flag == "error"
        assert "truncated" in result.reason


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_screen_keeps_identity_of_truncated_dicom(encoding, retina_image, model, tmp_path):
    truncate_file(save_dicom(retina_image, tmp_path / "IM1", encoding))
    (result,) = pdrscan.screen(tmp_path, model)
    assert result.flag == "error"
    assert "truncated" in result.reason
    assert result.patient == "P7"
    assert result.eye == "left"


def test_screen_skips_other_sop_class(retina_image, model, tmp_path):
    save_dicom(retina_image, tmp_path / "IM1", SOPClassUID=uid.OphthalmicTomographyImageStorage)
    (result,) = pdrscan.screen(tmp_path, model)
    assert result.flag == "skipped"
    assert "Tomography" in result.reason


def test_screen_reports_dangling_link(model, tmp_path):
    (tmp_path / "eye.jpg").symlink_to("missing")
    (result,) = pdrscan.screen(tmp_path, model)
    assert result.flag == "error"
    assert "No such file" in result.reason


def test_screen_skips_pipe(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (result,) = pdrscan.screen(tmp_path, model)
    assert result.flag == "skipped"
