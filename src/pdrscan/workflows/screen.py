"""Screening from Python, without writing files."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pdrscan.core.errors import PdrscanError
from pdrscan.core.result import Result
from pdrscan.imaging.io.decoded_image import check_image_size
from pdrscan.imaging.io.reader import ImageSource
from pdrscan.model.directory import load_screening_model
from pdrscan.model.runtime import Model
from pdrscan.reports.result_display import create_crop_loader, create_file_loader
from pdrscan.screening.discovery import find_inputs
from pdrscan.screening.pipeline import screen_file, screen_source
from pdrscan.storage.run_files import list_run_files
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.filesystem import PathLike

type Source = PathLike | ImageSource | io.BufferedIOBase


def screen(
    sources: Source | Iterable[Source], model: PathLike | Model | None = None, device: str = "cpu"
) -> Iterator[Result]:
    """Screen images in threads, without writing any file.

    Args:
        sources: One source or any iterable of them. A source is a file or directory path, a
            NumPy array of shape (height, width, 3), a PIL image, a pydicom data set, or an image
            file's content as `bytes` or as a binary file object.
        model: A model directory or a loaded `Model`; by default the shipped model.
        device: `cpu` or `cuda`. Ignored if `model` is already loaded.

    Returns:
        An iterator of one result per image, in input order. An unreadable image gives a result
        with the flag `error`. An image without a path is named by its type and index: `array 0`.

    Raises:
        ModelError: The model is missing or damaged. Raised by the call itself.
        PdrscanError: A source has an unsupported type, or all sources are empty directories.
            Raised by the iterator, after the results of all earlier sources.
    """
    return _iter_results(load_screening_model(model, device), sources)


def _iter_results(model: Model, sources: Source | Iterable[Source]) -> Iterator[Result]:
    source_errors: list[Exception] = []

    # The executor reads ahead, and would discard pending results if its input raised.
    def iter_sources_until_error() -> Iterator[str | ImageSource]:
        try:
            yield from _iter_images(sources)
        except Exception as error:
            source_errors.append(error)

    yield from map_in_threads(partial(_screen_image, model), enumerate(iter_sources_until_error()))
    if source_errors:
        raise source_errors[0]


def _screen_image(model: Model, indexed_source: tuple[int, str | ImageSource]) -> Result:
    index, source = indexed_source
    if isinstance(source, str):
        return screen_file(model, source).result.with_image_loader(create_file_loader(source))
    output = screen_source(model, source, f"{_get_type_name(source)} {index}")
    if output.inference is None:
        return output.result
    return output.result.with_image_loader(create_crop_loader(output.inference.crop))


def _get_type_name(source: ImageSource) -> str:
    type_names = {np.ndarray: "array", Image.Image: "image", bytes: "bytes"}
    return next((name for cls, name in type_names.items() if isinstance(source, cls)), "dataset")


def _iter_images(sources: Source | Iterable[Source]) -> Iterator[str | ImageSource]:
    """Yield each image, with directories expanded and paths as `str`."""
    empty_directory_error, has_images = None, False
    for source in _flatten_sources(sources):
        if not (isinstance(source, str) and os.path.isdir(source)):
            has_images = True
            yield source
            continue
        try:
            paths = find_inputs([Path(source)], list_run_files)
        except PdrscanError as error:
            empty_directory_error = error
        else:
            has_images = True
            yield from paths
    if empty_directory_error and not has_images:
        raise empty_directory_error


def _flatten_sources(sources: object) -> Iterator[str | ImageSource]:
    pydicom = sys.modules.get("pydicom")  # It is slow to import, and loaded if a Dataset exists.
    if isinstance(sources, str | os.PathLike):
        yield os.fsdecode(sources)
    elif isinstance(sources, bytes | bytearray | memoryview):
        yield bytes(sources)
    elif isinstance(sources, io.BufferedIOBase | io.RawIOBase):
        yield sources.read() or b""
    elif isinstance(sources, Image.Image):
        yield _copy_pil_image(sources)
    elif (isinstance(sources, np.ndarray) and sources.ndim < 4) or (
        pydicom and isinstance(sources, pydicom.Dataset)
    ):
        yield sources
    elif isinstance(sources, Iterable):
        for source in sources:
            yield from _flatten_sources(source)
    else:
        raise PdrscanError(
            "sources must be paths, NumPy arrays, PIL images, pydicom data sets, bytes or binary "
            f"files; got {type(sources).__name__}"
        )


def _copy_pil_image(image: Image.Image) -> Image.Image:
    """Decode `image` now: PIL reads lazily, and the caller may close or seek it next."""
    with suppress(Exception):  # The pipeline meets the same error, and puts it in the result.
        check_image_size(*image.size)
        return image.copy()
    return image
