import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import make_dataset, make_fundus_image, read_csv, save_image, write_csv
from PIL import Image

from pdrscan.utils.progress import disable_progress
from pdrscan.workflows.check import load_validated_dataset

SMALL_MASK = np.full((30, 30), 255, np.uint8)
VERSION_1_SHEET = Path(__file__).parents[1] / "fixtures/v1/study/data-check.html"


def test_check_counts_and_draws_samples(cli, tmp_path, page):
    result = cli("data", "check", make_dataset(tmp_path / "eyes"))
    assert result.exit_code == 0
    assert ["photographs", "18", "9", "9"] in [line.split() for line in result.output.splitlines()]
    page.open((tmp_path / "data-check.html").as_uri())
    assert page.get_texts("h2")[-1] == "mask: nv"
    assert len(page.get_texts(".sheet:last-of-type figcaption")) == 6


def test_check_names_line_of_each_error(cli, tmp_path, retina_image):
    root = make_dataset(tmp_path / "eyes")
    rows = read_csv(root / "labels.csv")
    (root / "images/1.png").unlink()
    save_image(SMALL_MASK, root / "masks/nv/3.png")
    rows[7]["patient"] = "p2"
    save_image(retina_image, root / "images/4.png")
    rows[10]["image"] = "images/copy.jpg"
    resized_image = Image.fromarray(retina_image).resize((330, 330))
    save_image(resized_image, root / "images/copy.jpg", quality=60)
    write_csv(root / "labels.csv", rows)
    result = cli("data", "check", "eyes")
    assert result.exit_code == 1
    for expected_message in (
        "line 3: eyes/images/1.png: No such file",
        "line 5: eyes/masks/nv/3.png: a mask must have its image's size, 160x160, not 30x30",
        "patient 'p2' is in train (line 4) and val (line 9)",
        "lines 6 and 12: images/4.png (train) and images/copy.jpg (test) are the same photograph",
    ):
        assert expected_message in result.output


def test_check_warns_of_unmatched_masks_and_patients(cli, tmp_path):
    save_image(make_fundus_image(1, 30), tmp_path / "photos/a.jpg")
    for name in ("a.png", "b.png"):
        save_image(SMALL_MASK, tmp_path / "masks/nv" / name)
    (tmp_path / "labels.csv").write_text("image,pdr\nphotos\\a.jpg,yes")
    output = cli("data", "check", ".").output
    assert "mask: nv" in output
    assert "1 mask files are named after no row's image, such as masks/nv/b.png" in output
    assert "1 of 1 rows name no patient" in output


@pytest.mark.parametrize("name", ["labels.csv", "images/0.png", "notes.html"])
def test_check_refuses_to_overwrite_file(name, cli, tmp_path):
    root = make_dataset(tmp_path / "eyes", count=3)
    (root / "notes.html").write_text("<title>Notes</title>")
    expected_content = (root / name).read_bytes()
    result = cli("data", "check", root, "--sheet", root / name)
    assert result.exit_code == 2
    assert (root / name).read_bytes() == expected_content


def test_check_replaces_earlier_sheet(cli, tmp_path):
    root = make_dataset(tmp_path / "eyes", count=3)
    shutil.copyfile(VERSION_1_SHEET, tmp_path / "data-check.html")
    assert cli("data", "check", root).exit_code == 0
    assert cli("data", "check", root).exit_code == 0
    assert str(root) in (tmp_path / "data-check.html").read_text()


def test_load_validated_dataset_reads_only_selection(tmp_path):
    root = make_dataset(tmp_path / "eyes", count=4)
    (root / "images/3.png").unlink()

    def select_samples(dataset):
        return replace(dataset, samples=dataset.samples[:2])

    dataset = load_validated_dataset(root, tmp_path / "a.html", disable_progress, select_samples)
    assert len(dataset.samples) == 2
    assert dataset.mask_index.unmatched_paths == []


def test_check_accepts_real_dataset(cli, fundus_directory):
    result = cli("data", "check", fundus_directory)
    assert result.exit_code == 0, result.output


def test_check_finds_resized_real_image(cli, fundus_directory, tmp_path):
    shutil.copy(fundus_directory / "originals/idrid_train_143.jpg", tmp_path / "large.jpg")
    shutil.copy(fundus_directory / "images/idrid_train_143.jpg", tmp_path / "small.jpg")
    (tmp_path / "labels.csv").write_text("image,pdr,split\nlarge.jpg,no,train\nsmall.jpg,no,test")
    assert "are the same photograph" in cli("data", "check", ".").output
