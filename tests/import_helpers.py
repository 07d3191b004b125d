"""Source directories for tests of `pdrscan data import`."""

from pathlib import Path

import numpy as np
import openpyxl
from helpers import make_fundus_image, read_csv, save_image

from pdrscan.datasets.masks import read_mask

BOX = np.pad(np.ones((40, 60), np.uint8), ((50, 70), (30, 70)))
BOX_CORNERS = [[30, 50], [90, 50], [90, 90], [30, 90]]
BOX_EDGE_PIXEL_COUNT = 110  # A rasterized polygon may include its right and bottom edges.


def write_files(root, files):
    """Write text, worksheet rows (a list), an image, or a synthetic eye (an int is its seed)."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif isinstance(content, list):
            workbook = openpyxl.Workbook()
            for row in content:
                workbook.active.append(row)
            workbook.save(path)
        else:
            save_image(make_fundus_image(content) if isinstance(content, int) else content, path)


def read_rows(root="set"):
    """Return the rows by their image's name, without `images/` and the suffix."""
    rows = read_csv(Path(root, "labels.csv"))
    return {row["image"].removeprefix("images/").rsplit(".")[0]: row for row in rows}


def import_files(cli, kind, files, *options, source="source"):
    """Write `files`, import them into `set`, check that, and return `read_rows()`."""
    write_files(source, files)
    result = cli("data", "import", kind, source, "--out", "set", *options)
    assert result.exit_code == 0, result.output
    result = cli("data", "check", "set")
    assert result.exit_code == 0, result.output
    return read_rows()


def select_cells(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows.values()]


def load_mask(lesion, name):
    return read_mask(Path(f"set/masks/{lesion}/{name}.png"))


def assert_box(lesion, name, tolerance=0):
    assert ((load_mask(lesion, name) == 255) != BOX).sum() <= tolerance


def read_visible_files(root):
    """Return the content of each file below `root` that is not hidden, by its relative path."""
    paths = (path.relative_to(root) for path in Path(root).rglob("*") if path.is_file())
    return {
        path.as_posix(): Path(root, path).read_bytes()
        for path in paths
        if not any(part.startswith(".") for part in path.parts)
    }
