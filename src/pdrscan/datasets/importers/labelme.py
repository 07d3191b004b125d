"""The reader of LabelMe files."""

import base64
import io
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from pdrscan.core.annotations import Shape
from pdrscan.core.arrays import FloatArray, MaskImage
from pdrscan.core.labels import CATEGORIES, Lesion
from pdrscan.datasets.importers.annotation_files import (
    PIXEL_CENTER_OFFSET,
    JsonObject,
    create_polygon_loader,
    extract_label_cells,
    get_rectangle_corners,
    mark_as_ignored,
    parse_json_file,
)
from pdrscan.datasets.importers.item import ImportItem, LesionMasks, MaskLoader, create_split_cells
from pdrscan.datasets.importers.source import ImportSource
from pdrscan.datasets.lesion_names import normalize_imported_lesion_name
from pdrscan.datasets.masks import LESION_VALUE
from pdrscan.datasets.rasterization import rasterize_shapes
from pdrscan.utils.tables import normalize_name

logger = logging.getLogger(__name__)

IGNORE_LABEL, BACKGROUND_LABEL = "__ignore__", "_background_"
MARKER_SHAPE_TYPES = ("point", "points", "line", "linestrip")
MARKER_RADIUS = 0.03  # of the image's shorter side
CIRCLE_VERTEX_COUNT = 90


@dataclass(kw_only=True)
class _Annotation:
    """One file. A marker is a point or a line, which locates a lesion without outlining it."""

    item: ImportItem
    outlines: LesionMasks = field(default_factory=lambda: defaultdict(list))
    markers: LesionMasks = field(default_factory=lambda: defaultdict(list))
    ignored_regions: list[MaskLoader] = field(default_factory=list)


def read_labelme(source: ImportSource) -> Iterator[ImportItem]:
    """Read one JSON file per image. A lesion outlined in any file is absent from the others."""
    annotations = list(
        filter(None, (_read_file(source, path) for path in source.list_json_files()))
    )
    lesions = sorted({lesion for annotation in annotations for lesion in annotation.outlines})
    marked_lesions = {lesion for annotation in annotations for lesion in annotation.markers}
    if skipped_labels := sorted(marked_lesions.difference(lesions, [Lesion.DISC])):
        logger.warning("No mask for %s: only points or lines", ", ".join(skipped_labels))
    for annotation in annotations:
        for lesion in lesions:
            outlines, markers = annotation.outlines[lesion], annotation.markers[lesion]
            if outlines or not markers:  # With markers alone, the lesion's extent is unknown.
                ignored_regions = map(mark_as_ignored, markers + annotation.ignored_regions)
                annotation.item.masks[lesion] = [*outlines, *ignored_regions]
        yield annotation.item


def _read_file(source: ImportSource, json_path: Path) -> _Annotation | None:
    with parse_json_file(json_path, "LabelMe") as document:
        if not (item := _create_item(source, json_path, document)):
            return None
        flags = document.get("flags") or {}
        categories = {normalize_name(name) for name, is_set in flags.items() if is_set}
        if len(categories := categories.intersection(CATEGORIES)) == 1:
            item.cells["category"] = categories.pop()
        item.cells |= create_split_cells(item.name.split("/")[:-1]) | extract_label_cells(document)
        annotation = _Annotation(item=item)
        for shape in document["shapes"]:
            _add_shape(annotation, shape, int(document["imageWidth"]), int(document["imageHeight"]))
        return annotation


def _create_item(source: ImportSource, json_path: Path, document: JsonObject) -> ImportItem | None:
    """Take the file that `imagePath` names, else the embedded image, else a file of that name."""
    name = source.tree.get_item_name(json_path)
    image_path = PurePosixPath(document["imagePath"].replace("\\", "/"))
    if (json_path.parent / image_path).is_file():
        return ImportItem(path=json_path.parent / image_path, name=name)
    if document.get("imageData"):
        load_content = partial(_load_embedded_image, json_path)
        return ImportItem(
            path=json_path, name=name, load_content=load_content, suffix=image_path.suffix
        )
    path = source.locate_image(source.images, image_path.name, location=str(json_path))
    return ImportItem(path=path, name=name) if path else None


def _load_embedded_image(json_path: Path) -> bytes:
    with parse_json_file(json_path, "LabelMe") as document:
        return base64.b64decode(document["imageData"])


def _add_shape(annotation: _Annotation, shape: JsonObject, width: int, height: int) -> None:
    label, shape_type = shape["label"], shape.get("shape_type") or "polygon"
    lesion = normalize_imported_lesion_name(label)
    points = np.array(shape["points"], float).reshape(-1, 2)
    if label == BACKGROUND_LABEL:
        return
    if not lesion:
        raise ValueError(f"the label '{label}' has no letter or digit")
    if shape_type in MARKER_SHAPE_TYPES:
        points -= PIXEL_CENTER_OFFSET
        if lesion == Lesion.DISC and shape_type == "point":
            annotation.item.cells |= {
                "disc_x": f"{points[0, 0]:.1f}",
                "disc_y": f"{points[0, 1]:.1f}",
            }
        radius = MARKER_RADIUS * min(width, height)
        stroke = Shape(tool="brush", rings=[points.tolist()], radius=radius)
        annotation.markers[lesion].append(partial(rasterize_shapes, [stroke], width, height))
        return
    load_mask: MaskLoader
    if shape_type == "mask":
        content = base64.b64decode(shape["mask"])
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
        load_mask = partial(_paste_bitmap, content, points[0], width, height)
    else:
        load_mask = create_polygon_loader(_convert_to_polygon(shape_type, points), width, height)
    if label == IGNORE_LABEL:
        annotation.ignored_regions.append(load_mask)
    else:
        annotation.outlines[lesion].append(load_mask)


def _convert_to_polygon(shape_type: str, points: FloatArray) -> FloatArray:
    if shape_type in ("polygon", "oriented_rectangle"):
        return points
    if shape_type == "rectangle":
        return get_rectangle_corners(points)
    if shape_type == "circle":
        center, edge_point = points
        angles = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT)
        directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return np.asarray(center + np.linalg.norm(edge_point - center) * directions)
    raise ValueError(f"unknown shape_type '{shape_type}'")


def _paste_bitmap(content: bytes, top_left: FloatArray, width: int, height: int) -> MaskImage:
    canvas = Image.new("L", (width, height))
    bitmap = Image.open(io.BytesIO(content), formats=["PNG"]).convert("L")
    canvas.paste(bitmap, (int(top_left[0]), int(top_left[1])))
    return (np.asarray(canvas) > 0) * np.uint8(LESION_VALUE)
