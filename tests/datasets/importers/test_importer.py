import json
from collections import Counter
from pathlib import Path

import pytest
from helpers import make_dicom_dataset, make_fundus_image
from import_helpers import (
    BOX,
    BOX_CORNERS,
    assert_box,
    import_files,
    read_rows,
    read_visible_files,
    select_cells,
    write_files,
)

from pdrscan.datasets.dataset import open_dataset

LABELME_FILE = json.dumps(
    {
        "imagePath": "a.jpg",
        "imageWidth": 160,
        "imageHeight": 160,
        "shapes": [{"label": "laser", "points": BOX_CORNERS}],
    }
)


def test_import_keeps_patient_in_one_split(cli):
    files = {}
    for patient in range(12):
        files |= {f"0/p{patient}-OD.png": 2 * patient, f"4/p{patient}-OS.png": 2 * patient + 1}
    rows = import_files(cli, "folders", files)
    assignments = set(select_cells(rows, "patient", "split"))
    assert len(assignments) == 12
    assert {split for _, split in assignments} == {"train", "val", "test"}
    assert rows["4/p3-OS"]["eye"] == "left"


def test_import_reads_dicom_patient(cli):
    Path("source/0").mkdir(parents=True)
    make_dicom_dataset(make_fundus_image(1)).save_as("source/0/a.dcm", enforce_file_format=True)
    rows = import_files(cli, "folders", {"0/IMG_OD_1.png": 2})
    assert select_cells(rows, "patient", "eye") == [("", "right"), ("P7", "left")]


def test_import_lists_unusable_images(cli):
    table = "id_code,diagnosis\na,0\nempty,4\nlost,2\n"
    write_files("source", {"train.csv": table, "a.png": 1, "empty.png": ""})
    result = cli("data", "import", "aptos", "source", "--out", "set")
    assert result.exit_code == 1
    assert "empty.png: the file is empty" in result.output
    assert "train.csv, line 4: no image 'lost'" in result.output
    assert list(read_rows()) == ["a"]


def test_import_refuses_source_without_images(cli):
    write_files("source", {"train.csv": "id_code,diagnosis\nlost,2\n"})
    result = cli("data", "import", "aptos", "source", "--out", "set")
    assert result.exit_code == 2
    assert "--images" in result.output
    assert not Path("set").exists()


@pytest.mark.parametrize("table", [{}, {"labels.csv": "image,pdr\r\nimages/a.jpg,yes\r\n"}])
def test_import_keeps_files_of_same_name(table, cli):
    write_files("set", {"images/a.jpg": 1, "masks/nv/a.png": BOX * 255} | table)
    expected_image = Path("set/images/a.jpg").read_bytes()
    import_files(cli, "labelme", {"a.jpg": 2, "a.json": LABELME_FILE})
    dataset = open_dataset("set")
    assert Path("set/images/a.jpg").read_bytes() == expected_image
    assert_box("nv", "a")
    assert len(dataset.samples) == 1 + len(table)
    assert not dataset.is_annotated(dataset.samples[-1], "nv")


def test_import_keeps_meaning_of_existing_rows(cli):
    table = "Study 7\nimage;PDR;Camera model\n" + "".join(f"p/{n}.png;no;X\n" for n in range(9))
    files = {f"p/{seed}.png": seed for seed in range(9)}
    write_files("set", files | {"labels.csv": table, "masks/NV/0.png": BOX * 255})
    expected_splits = [sample.split for sample in open_dataset("set").samples]
    rows = import_files(cli, "labelme", {"a.jpg": 20, "a.json": LABELME_FILE})
    dataset = open_dataset("set")
    assert [sample.split for sample in dataset.samples[:9]] == expected_splits
    assert dataset.is_annotated(dataset.samples[1], "nv")
    assert not dataset.is_annotated(dataset.samples[1], "laser")
    assert rows["p/0"]["Camera model"] == "X"
    assert Path("set/labels.edited-1.csv").read_text() == table


def test_import_follows_existing_splits(cli):
    import_files(cli, "folders", {"test/0/7_left.png": 1, "val/0/a.png": 2})
    files = {"train/0/7_right.png": 3, "train/0/copy.jpg": 2, "train/0/b.png": 4}
    rows = import_files(cli, "folders", files, source="second")
    assert rows["train/0/7_right"]["split"] == "test"
    assert rows["train/0/copy"]["split"] == "val"
    assert rows["train/0/b"]["split"] == "train"


def test_small_imports_fill_every_split(cli):
    for seed in range(8):
        rows = import_files(cli, "folders", {f"0/{seed}.png": seed}, source=f"week{seed}")
    assert Counter(row["split"] for row in rows.values()) == {"train": 6, "val": 1, "test": 1}


def test_import_is_idempotent(cli):
    import_files(cli, "labelme", {"a.jpg": 1, "a.json": LABELME_FILE})
    expected_files = read_visible_files("set")
    import_files(cli, "labelme", {})
    assert read_visible_files("set") == expected_files


def test_import_keeps_existing_label(cli):
    import_files(cli, "folders", {"2/a.png": 1})
    write_files("second", {"4/b.png": 1})
    result = cli("data", "import", "folders", "second", "--out", "set")
    assert "line 2: kept the existing values, and not the imported grade '4'" in result.output
    assert select_cells(read_rows(), "grade") == [("2",)]


def test_failed_import_changes_nothing(cli):
    import_files(cli, "folders", {"no_nv/a.png": 1})
    expected_files = read_visible_files("set")
    write_files("second", {"glaucoma/b.png": 2})
    result = cli("data", "import", "folders", "second", "--out", "set")
    assert result.exit_code == 2
    assert "not 'glaucoma'" in result.output
    assert read_visible_files("set") == expected_files


def test_import_skips_output_inside_source(cli):
    write_files("source", {"0/a.png": 1})
    for _ in range(2):
        assert cli("data", "import", "folders", "source", "--out", "source/set").exit_code == 0
    assert list(read_rows("source/set")) == ["0/a"]
