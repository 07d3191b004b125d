"""Results and readings follow an image's content, not its path."""

import shutil
from pathlib import Path

from helpers import save_image
from run_helpers import get_categories, get_snapshot, read_column, save_reading, save_unique_image

from pdrscan.storage.image_locator import find_images


def test_reused_file_name_starts_unread(cli):
    save_unique_image("inbox/IMG_0001.jpg", 1)
    cli("screen", "inbox", "--out", "run")
    first_sha256 = save_reading("run", "IMG_0001.jpg", "active_nv")
    shutil.move("inbox/IMG_0001.jpg", "week1.jpg")
    save_unique_image("inbox/IMG_0001.jpg", 2)
    cli("screen", "inbox", "--out", "run")
    assert get_categories("run") == {"IMG_0001.jpg": []}
    assert find_images(Path("run"), {first_sha256: "inbox/IMG_0001.jpg"}) == {}

    cli("screen", "inbox", "week1.jpg", "--out", "run")
    assert get_categories("run") == {"IMG_0001.jpg": [], "week1.jpg": ["active_nv"]}


def test_moved_directory_keeps_readings(cli, tmp_path):
    save_unique_image("clinic/images/1_left.jpg", 1)
    cli("screen", "clinic/images", "--out", "clinic/run")
    sha256 = save_reading("clinic/run", "1_left.jpg", "active_nv")
    Path("clinic").rename("archive")
    save_unique_image("clinic/images/1_left.jpg", 2)
    expected_path = tmp_path / "archive/images/1_left.jpg"
    (entry,) = get_snapshot("archive/run").entries.values()
    assert entry.path == str(expected_path)
    assert get_categories("archive/run") == {"1_left.jpg": ["active_nv"]}
    assert find_images(Path("archive/run"), {sha256: ""}) == {sha256: expected_path}


def test_swapped_names_reuse_results(cli, demo_images):
    save_image(demo_images["healthy"], "in/1_left.png")
    save_image(demo_images["diseased"].resize((640, 640)), "in/2_left.png")
    cli("screen", "in", "--out", "run", "--masks")
    first_mask = Path("run/masks/nv/1_left.png.png").read_bytes()
    save_reading("run", "1_left.png", "past_nv")
    Path("in").rename("renamed")
    for old_name, new_name in [("1_left", "swap"), ("2_left", "1_left"), ("swap", "2_left")]:
        Path(f"renamed/{old_name}.png").rename(f"renamed/{new_name}.png")
    outcome = cli("screen", "renamed", "--out", "run", "--masks")
    assert "2 unchanged" in outcome.output
    assert Path("run/masks/nv/2_left.png.png").read_bytes() == first_mask
    assert get_categories("run") == {"1_left.png": [], "2_left.png": ["past_nv"]}


def test_copies_get_separate_rows(cli):
    save_unique_image("in/1_left.jpg", 1)
    cli("screen", "in", "--out", "run")
    shutil.copy("in/1_left.jpg", "in/2_left.jpg")
    cli("screen", "in", "--out", "run")
    assert read_column("run/results.csv", "patient") == ["1", "2"]
