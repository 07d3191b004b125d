"""A version 1 run migrates whole."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from format_helpers import copy_fixtures
from run_helpers import (
    TIMEOUT_SECONDS,
    get_categories,
    get_snapshot,
    list_files,
    read_column,
    save_unique_image,
)

from pdrscan.core.errors import RunError
from pdrscan.storage.image_locator import find_images
from pdrscan.utils.hashing import compute_sha256
from pdrscan.workflows.run_session import RunSession

EXPECTED_CATEGORIES = {
    "synthetic_nv.jpg": ["active_nv", "active_nv", "ambiguous"],
    "2_right.jpg": ["no_nv", "no_nv", "past_nv"],
    "3_left.jpg": ["active_nv", "ambiguous"],
    "synthetic_blur.jpg": ["ungradable"],
    "4_left.jpg": ["no_nv"],
    "synthetic_nv.dcm": [],
}
EXPECTED_PATIENTS = ["2", "3", "4", "P1", "P1", "P7"]
# Kills the process as SQLite is about to run the first statement that starts with argv[2].
KILL_SCRIPT = """
import os, signal, sqlite3, sys
from pathlib import Path
from pdrscan.storage.migration import prepare_run_database

def connect_with_trace(*arguments, connect=sqlite3.connect, **options):
    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")  # Uncommitted pages then reach the file.
    connection.set_trace_callback(
        lambda sql: sql.startswith(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
    )
    return connection

sqlite3.connect = connect_with_trace
prepare_run_database(Path(sys.argv[1]))
"""


@pytest.fixture
def root(tmp_path):
    return copy_fixtures("v1", tmp_path / "v1")


def assert_run_is_whole(run_directory):
    snapshot = get_snapshot(run_directory)
    categories = {name: sorted(values) for name, values in get_categories(run_directory).items()}
    assert categories == EXPECTED_CATEGORIES
    assert sorted(entry.result.patient for entry in snapshot.entries.values()) == EXPECTED_PATIENTS


def test_migration_keeps_files(root):
    paths = [root / "run" / name for name in list_files(root / "run")]
    contents = {path: path.read_bytes() for path in paths if not path.name.startswith("run.")}
    assert_run_is_whole(root / "run")
    assert {path: path.read_bytes() for path in contents} == contents


@pytest.mark.parametrize(
    "statement", ["SELECT position", "INSERT OR REPLACE INTO files", "DROP TABLE", "COMMIT"]
)
def test_migration_survives_kill(root, statement):
    command = [sys.executable, "-c", KILL_SCRIPT, root / "run", statement]
    process = subprocess.run(command, timeout=TIMEOUT_SECONDS)
    assert process.returncode == -signal.SIGKILL
    assert_run_is_whole(root / "run")


def test_migration_finds_moved_images(root):
    moved_root = root.rename(root.with_name("moved"))
    assert_run_is_whole(moved_root / "run")
    hashes = dict.fromkeys(get_snapshot(moved_root / "run").readings, "")
    assert find_images(moved_root / "run", hashes).keys() == hashes.keys()


def test_migration_needs_no_inputs(root):
    shutil.rmtree(root / "images")
    (root / "manifest.csv").unlink()
    assert_run_is_whole(root / "run")


def test_migration_flags_replaced_image(root):
    save_unique_image(root / "images/3_left.jpg", 0)
    entries = get_snapshot(root / "run").entries.values()
    (entry,) = (entry for entry in entries if entry.name == "3_left.jpg")
    assert_run_is_whole(root / "run")
    assert entry.has_changed(compute_sha256(Path(entry.path)))


def test_migrated_run_writes_referrals(root):
    with RunSession.open(root / "run") as session:
        session.refresh_outputs()
    assert read_column(root / "run/referrals.csv", "patient") == ["2", "3", "4", "P1", "P7"]
    assert not list(root.glob("run/*.edited-*"))


def test_migrated_run_owns_its_outputs(cli, root):
    leftover_path = save_unique_image(root / f"run/report/ab/ab{'0' * 18}.jpg", 0)
    (root / "run/masks/notes.txt").write_text("user")
    cli("screen", root / "images", root / "run", "--out", root / "run")
    assert len(read_column(root / "run/results.csv", "image")) == 6
    assert list_files(root / "run/masks") == ["notes.txt"]
    assert not leftover_path.exists()


def test_migrated_run_remembers_manifest(cli, root):
    cli("screen", root / "images", "--out", root / "run")
    assert_run_is_whole(root / "run")


def test_newer_record_is_refused(root):
    record = json.loads((root / "run/run.json").read_text())
    (root / "run/run.json").write_text(json.dumps(record | {"format_version": 3}))
    with pytest.raises(RunError, match="needs a newer pdrscan"):
        RunSession.open(root / "run")


def test_newer_database_is_refused(root):
    with closing(sqlite3.connect(root / "run/run.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(RunError, match="needs a newer pdrscan"):
        RunSession.open(root / "run")
