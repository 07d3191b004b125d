"""The reader of COCO instance annotations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from pdrscan.core.arrays import MaskImage
from pdrscan.datasets.importers.annotation_files import (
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

# A compressed count is a sequence of ASCII characters that each hold five bits.
RLE_CHARACTER_OFFSET, RLE_VALUE_BITS = 48, 5
RLE_VALUE_MASK, RLE_SIGN_BIT, RLE_CONTINUATION_BIT = 0x1F, 0x10, 0x20


def read_coco(source: ImportSource) -> Iterator[ImportItem]:
    """Read a COCO file, or a directory of them. A file's name or directory gives its split."""
    for json_path in source.list_json_files():
        with parse_json_file(json_path, "COCO") as document:
            items = list(_read_document(source, json_path, document))
        yield from items


def _read_document(
    source: ImportSource, json_path: Path, document: JsonObject
) -> Iterator[ImportItem]:
    lesions_by_id = _read_categories(document)
    annotations_by_image = defaultdict(list)
    for annotation in document["annotations"]:
        annotations_by_image[annotation["image_id"]].append(annotation)
    json_name = source.tree.get_item_name(json_path)
    split_cells = create_split_cells(re.findall("[A-Za-z]+", json_name))
    # The images of `instances_train2017.json` are in `train2017/`.
    directory_name = json_path.stem.rpartition("_")[2]
    for image in document["images"]:
        file_name = image["file_name"]
        path = source.locate_image(
            source.images,
            f"{directory_name}/{file_name}",
            file_name,
            location=str(json_path),
            base_directory=json_path.parent,
        )
        if path is None:
            continue
        masks: LesionMasks = {lesion: [] for lesion in lesions_by_id.values()}
        for annotation in annotations_by_image[image["id"]]:
            loaders = _create_loaders(annotation, int(image["width"]), int(image["height"]))
            masks[lesions_by_id[annotation["category_id"]]] += loaders
        cells = split_cells | extract_label_cells(image)
        yield ImportItem(
            path=path, name=source.images.get_item_name(path), cells=cells, masks=masks
        )


def _read_categories(document: JsonObject) -> dict[int, str]:
    """Return the lesion names by id, without a supercategory that has no annotation."""
    used_ids = {annotation["category_id"] for annotation in document["annotations"]}
    supercategories = {
        category.get("supercategory")
        for category in document["categories"]
        if category.get("supercategory") != category["name"]
    }
    return {
        category["id"]: normalize_imported_lesion_name(category["name"]) or str(category["id"])
        for category in document["categories"]
        if category["id"] in used_ids or category["name"] not in supercategories
    }


def _create_loaders(annotation: JsonObject, width: int, height: int) -> list[MaskLoader]:
    segmentation = annotation.get("segmentation")
    if not segmentation:  # Which pixels of a bounding box are the lesion is unknown.
        left, top, box_width, box_height = annotation["bbox"]
        points = np.array([[left, top], [left + box_width, top + box_height]], float)
        return [
            mark_as_ignored(create_polygon_loader(get_rectangle_corners(points), width, height))
        ]
    if isinstance(segmentation, list):
        polygons = (np.array(points, float).reshape(-1, 2) for points in segmentation)
        return [create_polygon_loader(polygon, width, height) for polygon in polygons]
    counts = segmentation["counts"]
    counts = _decompress_counts(counts) if isinstance(counts, str) else list(map(int, counts))
    if min(counts) < 0 or sum(counts) != width * height:
        raise ValueError(
            f"the run lengths of annotation {annotation.get('id')} do not fill {width}x{height}"
        )
    return [partial(_decode_run_lengths, counts, width, height)]


def _decompress_counts(text: str) -> list[int]:
    """Decode signed variable-length integers; from the fourth on, each is a difference."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - RLE_CHARACTER_OFFSET
        value |= (code & RLE_VALUE_MASK) << shift
        shift += RLE_VALUE_BITS
        if not code & RLE_CONTINUATION_BIT:
            if code & RLE_SIGN_BIT:
                value -= 1 << shift
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    return counts


def _decode_run_lengths(counts: list[int], width: int, height: int) -> MaskImage:
    """Runs alternate between background and lesion, in column-major order."""
    values = (np.arange(len(counts)) % 2 * LESION_VALUE).astype(np.uint8)
    return np.ascontiguousarray(np.repeat(values, counts).reshape(width, height).T)
