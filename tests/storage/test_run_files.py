"""A run replaces only its own files, and holds outputs only of the images that it lists."""

import json
import shutil
from pathlib import Path

import pytest
from run_helpers import list_files, read_column, save_unique_image

from pdrscan.storage.run_entry import Origin
from pdrscan.workflows.run_session import RunSession
from pdrscan.workflows.run_setup import RunOptions


@pytest.fixture
def other_model(model, tmp_path):
    directory = shutil.copytree(model.directory, tmp_path / "other")
    spec = json.loads((directory / "model.json").read_text())
    spec["thresholds"]["pdr"] = 0
    (directory / "model.json").write_text(json.dumps(spec))
    return directory


def test_run_among_inputs_keeps_user_files(cli, other_model):
    save_unique_image("clinic/1_left.jpg", 0)
    cli("screen", "clinic", "--out", "clinic", "--masks")
    directories = ["dicom", "dropped", "masks/nv", "received"]
    paths = [save_unique_image(f"clinic/{name}/2_left.jpg", 1) for name in directories]
    paths.append(Path("clinic/report/letter.txt"))
    paths[-1].write_text("letter")
    contents = [path.read_bytes() for path in paths]
    cli("screen", "clinic", "--out", "clinic", "--model", other_model)
    expected_images = ["clinic/1_left.jpg", *map(str, paths)]
    assert [path.read_bytes() for path in paths] == contents
    assert read_column("clinic/results.csv", "image") == expected_images


def test_other_model_replaces_all_results(cli, other_model):
    save_unique_image("in/1_left.jpg", 0)
    cli("screen", "in", "--out", "run", "--masks")
    outcome = cli("screen", "in", "--out", "run", "--model", other_model)
    assert "unchanged" not in outcome.output
    assert not Path("run/masks").exists()


def test_other_model_keeps_archived_images(cli, other_model):
    paths = [save_unique_image(f"in/{number}_left.jpg", number) for number in (1, 2)]
    with RunSession.create("run", RunOptions(), 1) as session:
        old_entries = [session.add_file(path, Origin.WATCH) for path in paths]
    paths[0].unlink()
    with RunSession.create("run", RunOptions(model=other_model), 1) as session:
        entries = session.get_snapshot().entries
        expected_hashes = [old_entries[0].model_sha256, session.record.model.sha256]
    assert [entries[entry.key].model_sha256 for entry in old_entries] == expected_hashes
    assert read_column("run/referrals.csv", "patient") == ["1", "2"]


@pytest.mark.parametrize("name", ["results.csv", "referrals.csv", "run.json", "run.sqlite"])
def test_screen_refuses_user_file(cli, name):
    save_unique_image("in/1_left.jpg", 0)
    Path("out").mkdir()
    Path("out", name).write_text("user")
    outcome = cli("screen", "in", "--out", "out")
    assert outcome.exit_code == 2
    assert name in outcome.output
    assert list_files("out") == [name]
    assert Path("out", name).read_text() == "user"


def test_mask_never_replaces_user_file(cli):
    save_unique_image("in/1_left.jpg", 0)
    user_path = save_unique_image("run/masks/nv/1_left.jpg.png", 1)
    content = user_path.read_bytes()
    cli("screen", "in", "--out", "run", "--masks")
    assert user_path.read_bytes() == content
    assert "masks/nv/1_left.jpg.png" in read_column("run/results.csv", "reason")[0]


def test_rerun_keeps_edited_outputs(cli):
    save_unique_image("in/1_left.jpg", 0)
    cli("screen", "in", "--out", "run", "--masks")
    Path("run/referrals.csv").write_text("called on Monday")
    Path("run/masks/nv/1_left.jpg.png").write_text("corrected")
    save_unique_image("in/1_left.jpg", 1)
    cli("screen", "in", "--out", "run", "--masks")
    assert Path("run/referrals.edited-1.csv").read_text() == "called on Monday"
    assert Path("run/masks/nv/1_left.jpg.edited-1.png").read_text() == "corrected"
    assert read_column("run/referrals.csv", "patient") == ["1"]


def test_unlisted_outputs_are_removed_and_restored(cli):
    save_unique_image("monday/1_left.jpg", 0)
    cli("screen", "monday", "--out", "run", "--masks")
    monday_files = list_files("run")
    Path("tuesday").mkdir()
    Path("tuesday/1_left.jpg").write_bytes(b"")
    outcome = cli("screen", "tuesday", "--out", "run", "--masks")
    assert "1 earlier result" in outcome.output
    assert not Path("run/masks").exists()
    assert not list(Path("run").glob("report/*/*"))

    assert "1 unchanged" in cli("screen", "monday", "--out", "run", "--masks").output
    assert list_files("run") == monday_files
