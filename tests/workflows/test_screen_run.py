"""The rows, settings and summary of `pdrscan screen`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import read_csv, save_image
from PIL import Image
from run_helpers import read_column, save_unique_image

from pdrscan import Flag


@pytest.fixture
def clinic(tmp_path):
    root = tmp_path / "clinic"
    for seed, name in enumerate(["1_left.png", "2_left.png", "a/eye.png", "b é 眼/eye.png"]):
        save_unique_image(root / name, seed)
    (root / "1_right.jpg").write_bytes(b"")
    (root / "notes.txt").write_text("hello")
    (root / "a" / "loop").symlink_to(root)
    return root


def read_identities(path="run/results.csv"):
    return {row["image"]: (row["patient"], row["eye"]) for row in read_csv(path)}


def test_screen_lists_each_file_once(cli, clinic):
    outcome = cli("screen", "clinic", "clinic/a/eye.png", "--out", "clinic/run")
    flags = [Flag(row["flag"]) for row in read_csv(clinic / "run/results.csv")]
    record = json.loads((clinic / "run/run.json").read_text())
    assert outcome.exit_code == 1
    assert "1_right.jpg: Not read: the file is empty" in outcome.output
    assert len(flags) == 6
    assert flags == sorted(flags, key=lambda flag: flag.rank)
    assert record["finished"]
    assert record["counts"] == {flag: flags.count(flag) for flag in Flag}
    assert sum(map(int, read_column(clinic / "run/patients.csv", "photographs"))) == 5
    assert sum(map(int, read_column(clinic / "run/referrals.csv", "image_count"))) == 5


def test_mask_matches_nv_area(cli, demo_images):
    save_image(np.pad(demo_images["diseased"], ((0, 0), (100, 20), (0, 0))), "in/é 眼/eye.png")
    cli("screen", "in", "--out", "run", "--masks")
    (row,) = read_csv("run/results.csv")
    mask = np.asarray(Image.open("run/masks/nv/é 眼/eye.png.png"))
    mask_percent = 100 * (mask > 0).sum() / (np.pi * 380**2)
    assert mask.shape == (768, 888)
    assert np.unique(mask).tolist() == [0, 255]
    assert mask_percent == pytest.approx(float(row["nv_area"]), rel=0.1)


def test_rerun_screens_only_changes(cli, clinic):
    command = ("screen", "clinic", "--out", "clinic/run", "--masks")
    cli(*command)
    save_unique_image(clinic / "2_left.png", 10)
    save_unique_image(clinic / "1_right.jpg", 11)
    (clinic / "run/masks/nv/a/eye.png.png").unlink()
    outcome = cli(*command)
    assert outcome.exit_code == 0
    assert "6 files" in outcome.output
    assert "3 unchanged" in outcome.output
    assert (clinic / "run/masks/nv/a/eye.png.png").exists()


def test_run_remembers_manifest(cli, clinic):
    table = "\ufeffExport\r\n\r\nImage;Patient;Eye\r\na\\eye.png;007;OD\r\n;;\r\n2_LEFT;=1+1;\r\n"
    Path("list.csv").write_text(table)
    cli("screen", "clinic", "--out", "run", "--manifest", "list.csv")
    Path("list.csv").unlink()
    cli("screen", "clinic", "--out", "run")
    assert read_identities()["clinic/a/eye.png"] == ("007", "right")
    assert read_identities()["clinic/2_left.png"] == ("'=1+1", "left")

    cli("screen", "clinic", "--out", "run", "--manifest", "")
    assert read_identities()["clinic/2_left.png"] == ("2", "left")


def test_remembered_manifest_ignores_reused_name(cli):
    save_unique_image("inbox/IMG_0001.jpg", 1)
    Path("list.csv").write_text("image,patient,eye\nIMG_0001.jpg,0071,left\n")
    cli("screen", "inbox", "--out", "run", "--manifest", "list.csv")
    save_unique_image("inbox/IMG_0001.jpg", 2)
    cli("screen", "inbox", "--out", "run")
    assert read_column("run/results.csv", "patient") == [""]


def test_run_remembers_pattern(cli):
    save_unique_image("export/0071/2026-03-02/cap_OD_1.jpg", 1)
    cli("screen", "export", "--out", "run", "--pattern", "{patient}/{date}/cap_{eye}_*")
    save_unique_image("export/0072/2026-03-09/cap_OS_1.jpg", 2)
    cli("screen", "export", "--out", "run")
    assert read_column("run/referrals.csv", "patient") == ["0071", "0072"]
    assert read_column("run/results.csv", "date") == ["2026-03-02", "2026-03-09"]


def test_summary_suggests_pattern(cli):
    save_unique_image("export/0071/2026-03-02/cap_OD_1.jpg", 1)
    save_unique_image("export/0072/2026-03-09/cap_OS_1.jpg", 2)
    assert "--pattern '{patient}/{date}/" in cli("screen", "export", "--out", "run").output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("empty",), "no files"),
        (("typo",), "typo: no such file"),
        (("clinic", "--model", "empty"), "not a model"),
        (("clinic", "--device", "cuda"), "no GPU"),
        (("clinic", "--pattern", "{patinet}"), "patinet"),
        (("clinic", "--manifest", "ambiguous.csv"), "line 2"),
        (("clinic", "--manifest", "missing.csv"), "missing.csv"),
    ],
)
def test_invalid_arguments_write_nothing(cli, clinic, arguments, expected_message):
    Path("empty").mkdir()
    Path("ambiguous.csv").write_text("image,patient\neye.png,1")
    outcome = cli("screen", *arguments, "--out", "run")
    assert outcome.exit_code == 2
    assert expected_message in outcome.output
    assert not Path("run").exists()


def test_unusual_file_names_stay_text(cli):
    names = ["=cmd().png", os.fsdecode(b"latin\xe9_left.png"), "two\nlines.png"]
    for seed, name in enumerate(names):
        save_unique_image(name, seed)
    expected_images = ["'=cmd().png", "latin\\udce9_left.png", "two\nlines.png"]
    assert cli("screen", *names, "--out", "run", "--masks").exit_code == 0
    assert read_column("run/results.csv", "image") == expected_images
    assert "3 unchanged" in cli("screen", *names, "--out", "run", "--masks").output


def test_long_file_names_get_masks(cli):
    for seed in range(2):
        save_unique_image(f"in/{'x' * 248}{seed}.png", seed)
    assert cli("screen", "in", "--out", "run", "--masks").exit_code == 0
    assert len(read_csv("run/results.csv")) == 2
    assert len(list(Path("run/masks/nv").iterdir())) == 2
