import base64
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import make_fundus_image
from import_helpers import (
    BOX,
    BOX_CORNERS,
    BOX_EDGE_PIXEL_COUNT,
    assert_box,
    import_files,
    load_mask,
    select_cells,
    write_files,
)

from pdrscan.imaging.io.encoding import encode_png

BOX_RUN_LENGTHS = [4850, *[40, 120] * 59, 40, 11270]
BOX_COMPRESSED_RUN_LENGTHS = "bg4X1h3" + "0" * 117 + "^l:"  # from pycocotools


def encode_base64_png(pixels):
    return base64.b64encode(encode_png(pixels)).decode()


def make_shape(label, shape_type="polygon", points=BOX_CORNERS, **fields):
    return {"label": label, "shape_type": shape_type, "points": points, **fields}


def make_labelme(image_path, *shapes, **fields):
    size = {"imageHeight": 160, "imageWidth": 160}
    return json.dumps({"imagePath": image_path, "shapes": shapes, **size, **fields})


def make_coco(file_name, **annotation_fields):
    annotation = {"image_id": 7, "category_id": 1, "segmentation": [np.ravel(BOX_CORNERS).tolist()]}
    categories = [
        {"id": 0, "name": "lesions", "supercategory": "none"},
        {"id": 1, "name": "Neovascularization", "supercategory": "lesions"},
    ]
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": file_name, "height": 160, "width": 160}],
            "categories": categories,
            "annotations": [annotation | annotation_fields],
        }
    )


@pytest.mark.parametrize(
    "shape",
    [
        make_shape("NV"),
        make_shape("NVD", "rectangle", BOX_CORNERS[::-2]),
        make_shape("NVE", "oriented_rectangle"),
        make_shape(
            "new vessels", "mask", [[30, 50], [89, 89]], mask=encode_base64_png(BOX[50:, 30:])
        ),
    ],
)
def test_labelme_rasterizes_shape(shape, cli):
    files = {
        "a.png": 1,
        "a.json": make_labelme("a.png", shape, flags={"Active NV": True, "no_nv": False}),
        "b.png": 2,
        "b.json": make_labelme("C:\\eyes\\b.png"),
    }
    rows = import_files(cli, "labelme", files)
    assert select_cells(rows, "category", "outlined") == [("active_nv", "nv"), ("", "nv")]
    assert_box("nv", "a", BOX_EDGE_PIXEL_COUNT)


def test_labelme_ignores_region(cli):
    ignored_shape = make_shape("__ignore__", "rectangle", [[60, 60], [130, 130]])
    files = {"a.png": 1, "a.json": make_labelme("a.png", make_shape("nv"), ignored_shape)}
    rows = import_files(cli, "labelme", files)
    assert rows["a"]["outlined"] == "nv"
    assert load_mask("nv", "a")[120, 120] == 127
    assert_box("nv", "a", BOX_EDGE_PIXEL_COUNT)


def test_labelme_point_is_not_absence(cli):
    points = [make_shape(label, "point", [[100.5, 20.5]]) for label in ("nv", "fovea", "disc")]
    files = {
        "a.png": 1,
        "a.json": make_labelme("a.png", make_shape("nv"), *points),
        "b.png": 2,
        "b.json": make_labelme("b.png", *points),
    }
    rows = import_files(cli, "labelme", files)
    assert select_cells(rows, "outlined", "disc_x") == [("nv", "100.0"), ("", "100.0")]
    assert load_mask("nv", "a")[20, 100] == 127


def test_labelme_reads_embedded_image(cli):
    image_data = encode_base64_png(make_fundus_image(1))
    document = make_labelme("..\\gone.png", make_shape("nv"), imageData=image_data)
    import_files(cli, "labelme", {"a.json": document})
    assert Path("set/images/a.png").read_bytes() == base64.b64decode(image_data)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"segmentation": {"counts": BOX_RUN_LENGTHS, "size": [160, 160]}},
        {"segmentation": {"counts": BOX_COMPRESSED_RUN_LENGTHS, "size": [160, 160]}},
    ],
)
def test_coco_decodes_segmentation(fields, cli):
    rows = import_files(cli, "coco", {"a.png": 1, "a.json": make_coco("a.png", **fields)})
    assert rows["a"]["outlined"] == "nv"
    assert_box("nv", "a", 0 if fields else BOX_EDGE_PIXEL_COUNT)


def test_coco_ignores_bounding_box(cli):
    document = make_coco("a.png", segmentation=[], bbox=[30, 50, 60, 40])
    import_files(cli, "coco", {"a.png": 1, "a.json": document})
    assert load_mask("nv", "a")[70, 60] == 127


@pytest.mark.parametrize(
    "json_name", ["{}/_annotations.coco.json", "annotations/instances_{}.json"]
)
def test_coco_keeps_splits(json_name, cli):
    files = {}
    for seed, split in enumerate(("test", "train", "valid")):
        files |= {f"{split}/1.jpg": seed, json_name.format(split): make_coco("1.jpg")}
    rows = import_files(cli, "coco", files)
    splits = {name: row["split"] for name, row in rows.items()}
    assert splits == {"test/1": "test", "train/1": "train", "valid/1": "val"}


@pytest.mark.parametrize(
    ("kind", "document", "message"),
    [
        ("coco", make_coco("a.png", segmentation={"counts": [5]}), "do not fill 160x160"),
        ("coco", make_labelme("a.png"), "not a COCO file"),
        ("labelme", make_labelme("a.png", make_shape("nv", "cuboid")), "shape_type 'cuboid'"),
        ("labelme", "{", "cannot be read as LabelMe"),
    ],
)
def test_import_names_malformed_file(kind, document, message, cli):
    write_files("source", {"a.png": 1, "a.json": document})
    result = cli("data", "import", kind, "source", "--out", "set")
    assert result.exit_code == 2
    assert "a.json" in result.output
    assert message in result.output
