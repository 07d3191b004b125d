"""Mask arrays, overlays and notebook HTML for a `Result`."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image

from pdrscan.core.arrays import BoolArray, IntArray, RgbImage
from pdrscan.core.errors import ImageReadError
from pdrscan.core.labels import LESION_DISPLAY_NAMES
from pdrscan.core.result import Flag, ImageLoader, Polygon, Result
from pdrscan.imaging.geometry import CropGeometry, FundusCrop
from pdrscan.imaging.io.encoding import encode_jpeg
from pdrscan.imaging.io.reader import ImageSource, read_image
from pdrscan.reports.overlays import get_css_colors, get_lesion_color

FRACTION_BITS = 4
LINE_WIDTH_FRACTION = 1 / 400  # of the image's shorter side
PREVIEW_SIZE = 512


def create_file_loader(path: str) -> ImageLoader:
    """Return a loader that reads `path`, even after a change of the working directory."""
    return partial(_read_pixels, Path(os.path.abspath(path)))


def create_crop_loader(crop: FundusCrop) -> ImageLoader:
    """Return a loader that holds `crop` as a JPEG, so that a result does not retain its source."""
    return partial(_restore_crop, encode_jpeg(crop.image), crop.geometry)


def rasterize_outlines(result: Result, lesion: str) -> BoolArray:
    """Implement `Result.get_mask`."""
    width, height = _get_image_size(result)
    if lesion not in (lesions := _list_lesions(result)):
        raise ValueError(f"lesion must be one of {', '.join(lesions)}; got {lesion!r}")
    if result.flag == Flag.UNGRADABLE:
        raise ImageReadError(f"{result.image}: an ungradable image has no masks. {result.reason}")
    mask = np.zeros((height, width), np.uint8)
    if polygons := result.outlines.get(lesion):
        cv2.fillPoly(mask, _to_fixed_point(polygons), (1,), shift=FRACTION_BITS)
    return mask.view(np.bool_)


def render_overlay(
    result: Result, source: ImageSource | None, image_loader: ImageLoader | None
) -> Image.Image:
    """Implement `Result.render_overlay`."""
    width, height = _get_image_size(result)
    load_image = image_loader or create_file_loader(result.image)
    overlay = np.array(load_image() if source is None else _read_pixels(source))
    if overlay.shape[:2] != (height, width):
        raise ImageReadError(
            f"{result.image}: the screened image had {width}x{height} pixels; "
            f"got {overlay.shape[1]}x{overlay.shape[0]}"
        )
    line_width = max(1, round(min(width, height) * LINE_WIDTH_FRACTION))
    lesions = _list_lesions(result)
    for lesion, polygons in reversed(result.outlines.items()):
        color = get_lesion_color(lesion, lesions)
        points = _to_fixed_point(polygons)
        cv2.polylines(overlay, points, True, color, line_width, cv2.LINE_AA, FRACTION_BITS)
    return Image.fromarray(overlay)


def render_result_html(result: Result) -> str:
    """Return an HTML fragment with the flag, the scores and, for a scored image, the overlay."""
    from pdrscan.reports.html import encode_data_url, render_template  # Jinja is slow to import

    preview_url = None
    if result.p_pdr is not None:
        with suppress(ImageReadError):  # The file has moved or changed; the scores still display.
            preview = result.render_overlay().crop(result.field_box)
            preview.thumbnail((PREVIEW_SIZE, PREVIEW_SIZE))
            preview_url = encode_data_url(encode_jpeg(np.asarray(preview)), "image/jpeg")
    colors = get_css_colors(_list_lesions(result))
    return render_template("result.html", result=result, preview_url=preview_url, colors=colors)


def _get_image_size(result: Result) -> tuple[int, int]:
    if result.width is None or result.height is None:
        raise ImageReadError(f"{result.image}: the image was not decoded. {result.reason}")
    return result.width, result.height


def _list_lesions(result: Result) -> list[str]:
    """Return the shipped model's lesions in its order, then any others that `result` outlines."""
    return list(dict.fromkeys([*LESION_DISPLAY_NAMES, *result.outlines]))


def _to_fixed_point(polygons: list[Polygon]) -> list[IntArray]:
    return [np.rint(np.array(polygon) * 2**FRACTION_BITS).astype(np.int32) for polygon in polygons]


def _read_pixels(source: ImageSource) -> RgbImage:
    return read_image(source).pixels


def _restore_crop(crop_jpeg: bytes, geometry: CropGeometry) -> RgbImage:
    crop_image = _read_pixels(crop_jpeg)
    matrix = geometry.get_affine_matrix(len(crop_image))
    return cast(RgbImage, cv2.warpAffine(crop_image, matrix, (geometry.width, geometry.height)))
