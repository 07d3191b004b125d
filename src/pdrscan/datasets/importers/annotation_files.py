"""What the readers of LabelMe and COCO files share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pdrscan.core.annotations import Shape
from pdrscan.core.arrays import FloatArray, MaskImage
from pdrscan.core.errors import DatasetError
from pdrscan.datasets.importers.item import MaskLoader
from pdrscan.datasets.masks import IGNORE_VALUE
from pdrscan.datasets.rasterization import rasterize_shapes

type JsonObject = dict[str, Any]

LABEL_KEYS = ("patient", "eye", "split", "grade", "pdr", "category", "gradable")
# Both formats count from the image's corner, and pdrscan from the first pixel's centre.
PIXEL_CENTER_OFFSET = 0.5


@contextmanager
def parse_json_file(path: Path, format_name: str) -> Iterator[Any]:
    """Yield the content of `path`, and report the block's errors as a malformed file."""
    try:
        yield json.loads(path.read_bytes())
    except KeyError as error:
        raise DatasetError(f"{path}: not a {format_name} file ({error} is missing)") from error
    except (ValueError, TypeError, AttributeError, IndexError, OSError) as error:
        raise DatasetError(f"{path}: cannot be read as {format_name} ({error})") from error


def extract_label_cells(record: JsonObject) -> dict[str, str]:
    """Return the label cells that `record` has as keys."""
    return {key: str(record[key]) for key in LABEL_KEYS if record.get(key) is not None}


def create_polygon_loader(points: FloatArray, width: int, height: int) -> MaskLoader:
    """Return the loader of a filled polygon, whose `points` have shape (n, 2)."""
    shape = Shape(tool="polygon", rings=[(points - PIXEL_CENTER_OFFSET).tolist()])
    return partial(rasterize_shapes, [shape], width, height)


def get_rectangle_corners(points: FloatArray) -> FloatArray:
    """Return the four corners of the bounding box of `points`."""
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def mark_as_ignored(load_mask: MaskLoader) -> MaskLoader:
    """Return a loader of the same region with `IGNORE_VALUE`."""

    def load_ignored_region() -> MaskImage:
        return np.minimum(load_mask(), IGNORE_VALUE)

    return load_ignored_region
