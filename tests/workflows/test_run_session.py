"""Adding images and readings to an open run."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import read_csv
from run_helpers import get_categories, list_files, read_column, save_reading, save_unique_image

import pdrscan
from pdrscan.core.errors import ImageReadError, NotAnImageError, RunError
from pdrscan.storage.run_directory import read_run_record, write_run_record
from pdrscan.workflows.run_session import RunSession
from pdrscan.workflows.run_setup import RunOptions


@pytest.fixture
def session(tmp_path, monkeypatch):
    """A session on the run of patient 1's two eyes."""
    monkeypatch.chdir(tmp_path)
    save_unique_image("in/1_left.jpg", 1)
    save_unique_image("in/1_right.jpg", 2)
    pdrscan.screen_to_folder("in", "run", workers=1)
    with RunSession.open("run") as session:
        yield session


def test_reading_reaches_outputs(session):
    session.refresh_outputs()
    save_reading("run", "1_left.jpg", "active_nv", grader="Adaline")
    session.refresh_outputs()
    (referral,) = read_csv("run/referrals.csv")
    assert referral["outcome"] == "urgent"
    assert referral["decided_by"] == "Adaline"
    assert read_column("run/patients.csv", "patient_flag") == ["urgent", "urgent"]
    assert "Adaline" in Path("run/report.html").read_text()


def test_upload_reaches_outputs(session):
    content = save_unique_image("upload.jpg", 3).read_bytes()
    files_before = list_files("run")
    entry = session.add_upload(content, "K4711_left.jpg")
    pdrscan.screen_to_folder("in", "run")
    assert read_column("run/referrals.csv", "patient") == ["1", "K4711"]
    assert read_column("run/patients.csv", "patient") == ["1", "1", "K4711"]
    assert "K4711" in Path("run/report.html").read_text()

    session.remove_upload(entry.key)
    session.refresh_outputs()
    assert read_column("run/referrals.csv", "patient") == ["1"]
    assert list_files("run") == files_before


def test_duplicate_upload_adds_no_row(session):
    entry = session.add_upload(Path("in/1_left.jpg").read_bytes(), "copy.jpg")
    assert entry.name == "1_left.jpg"
    assert len(session.get_snapshot().entries) == 2
    with pytest.raises(RunError, match="no uploaded image"):
        session.remove_upload(entry.key)


def test_input_supersedes_equal_upload(session):
    session.add_upload(save_unique_image("in/2_left.jpg", 3).read_bytes(), "2_left.jpg")
    save_reading("run", "2_left.jpg", "past_nv")
    pdrscan.screen_to_folder("in", "run")
    assert read_column("run/referrals.csv", "image_count") == ["1", "2"]
    assert get_categories("run")["2_left.jpg"] == ["past_nv"]


def test_unreadable_upload_stores_nothing(session):
    with pytest.raises(NotAnImageError, match=r"notes\.txt"):
        session.add_upload(b"text", "notes.txt")
    with pytest.raises(ImageReadError, match=r"damaged\.jpg"):
        session.add_upload(b"text", "damaged.jpg")
    assert not Path("run/dropped").exists()


def test_concurrent_sessions_lose_no_image(session):
    paths = [save_unique_image(f"new/{number}_left.jpg", number) for number in range(10, 16)]
    with (
        RunSession.create("run", RunOptions(), 1) as other_session,
        ThreadPoolExecutor(5) as executor,
    ):

        def add_file(index):
            owner = (session, other_session)[index % 2]
            owner.add_file(paths[index % len(paths)])
            owner.refresh_outputs()

        screening = executor.submit(pdrscan.screen_to_folder, "in", "run", masks=True, workers=1)
        list(executor.map(add_file, range(2 * len(paths))))
        screening.result()
    assert read_column("run/referrals.csv", "patient") == ["1", *map(str, range(10, 16))]
    assert sum(read_run_record(Path("run")).counts.values()) == 8


def test_received_copy_adds_no_row(session):
    entry = session.add_file(save_unique_image("new/2_left.jpg", 3))
    assert session.add_file(shutil.copy("new/2_left.jpg", "new/again.jpg")).key == entry.key


def test_snapshot_reuses_unchanged_objects(session):
    snapshot = session.get_snapshot()
    assert session.get_snapshot() is snapshot
    session.add_file(save_unique_image("new/2_left.jpg", 3))
    new_snapshot = session.get_snapshot()
    assert all(new_snapshot.entries[key] is entry for key, entry in snapshot.entries.items())
    assert sum(referral is snapshot.referrals[0] for referral in new_snapshot.referrals) == 1


def test_incremental_outputs_match_full_rebuild(session):
    def read_tables():
        return [path.read_text() for path in sorted(Path("run").glob("*.csv"))]

    names = ["IMG_1.jpg", "2_left.jpg", "01_right.jpg", "IMG_2.jpg", "2_right.jpg"]
    for seed, name in enumerate(names, 10):
        session.add_file(save_unique_image(f"in/{name}", seed))
        session.refresh_outputs()
        save_reading("run", name, ("active_nv", "no_nv")[seed % 2])
        session.refresh_outputs()
    incremental_tables = read_tables()
    with RunSession.open("run") as new_session:
        new_session.refresh_outputs()
    assert incremental_tables == read_tables()


def test_unfinished_run_publishes_nothing(session):
    write_run_record(Path("run"), session.record, finished=False)
    Path("run/referrals.csv").unlink()
    session.refresh_outputs()
    assert not Path("run/referrals.csv").exists()
    with pytest.raises(RunError, match="unfinished"):
        RunSession.create("run", RunOptions(), 1)
