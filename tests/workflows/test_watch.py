"""`pdrscan watch`."""

import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import PDRSCAN_COMMAND
from run_helpers import TIMEOUT_SECONDS, read_column, save_unique_image, wait_until

import pdrscan
from pdrscan.workflows.run_session import RunSession
from pdrscan.workflows.run_setup import RunOptions
from pdrscan.workflows.watch import DirectoryWatcher, WatchTimeouts


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inbox").mkdir()


@contextmanager
def run_watcher(out="run", unreadable_timeout=TIMEOUT_SECONDS, **options):
    """Yield the list of the entries that the watcher has screened."""
    entries, stop_event = [], threading.Event()
    timeouts = WatchTimeouts(stable=0.1, unreadable=unreadable_timeout)
    with (
        RunSession.create(out, RunOptions(**options), 1) as session,
        ThreadPoolExecutor() as executor,
    ):
        watcher = DirectoryWatcher(Path("inbox"), session, entries.append, timeouts)
        future = executor.submit(watcher.run, stop_event)
        try:
            yield entries
        finally:
            stop_event.set()
            future.result(TIMEOUT_SECONDS)


def add_patient(number, directory="inbox", out="run"):
    """Save an image and wait for its row. Files saved before it have then been examined."""
    save_unique_image(f"{directory}/{number}_left.jpg", number)
    wait_until(lambda: str(number) in read_column(f"{out}/referrals.csv", "patient"))


def test_watch_command_screens_new_file():
    command = [*PDRSCAN_COMMAND, "watch", "inbox", "--out", "run", "--workers", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Watching inbox" in process.stdout.readline()
            assert Path("run/referrals.csv").exists()
            add_patient(7)
            process.send_signal(signal.SIGTERM)
            assert process.wait(TIMEOUT_SECONDS) == 0
            assert "inbox/7_left.jpg" in process.stdout.read()
        finally:
            process.kill()


def test_watch_refuses_missing_directory(cli):
    outcome = cli("watch", "typo", "--out", "run")
    assert outcome.exit_code == 2
    assert "typo: no such directory" in outcome.output


def test_watch_waits_for_complete_files():
    content = save_unique_image("source.jpg", 0).read_bytes()
    with run_watcher() as entries:
        Path("inbox/1_left.jpg").write_bytes(content[:5000])
        Path("inbox/2_left.jpg.part").write_bytes(content)
        with open("inbox/3_left.jpg", "wb", buffering=0) as preallocated_file:
            preallocated_file.write(content[:5000].ljust(len(content), b"\0"))
            add_patient(8)
            assert read_column("run/results.csv", "patient") == ["8"]
            preallocated_file.seek(0)
            preallocated_file.write(content)
        Path("inbox/1_left.jpg").write_bytes(content)
        Path("inbox/2_left.jpg.part").rename("inbox/2_left.jpg")
        wait_until(lambda: len(entries) == 4)
    assert read_column("run/results.csv", "patient") == ["1", "2", "3", "8"]
    assert "error" not in read_column("run/results.csv", "flag")


def test_watch_replaces_error_row():
    with run_watcher(unreadable_timeout=0.1):
        Path("inbox/1_left.jpg").write_bytes(b"damaged")
        wait_until(lambda: read_column("run/results.csv", "flag") == ["error"])
        save_unique_image("inbox/1_left.jpg", 1)
        wait_until(lambda: read_column("run/results.csv", "flag") != ["error"])
    assert len(read_column("run/results.csv", "flag")) == 1


def test_archiving_keeps_patients():
    with run_watcher(pattern="{patient}_{eye}"):
        for number in (1, 2, 3):
            add_patient(number)
        Path("inbox/done").mkdir()
        shutil.move("inbox/1_left.jpg", "inbox/done")
        shutil.move("inbox/2_left.jpg", ".")
        Path("inbox/3_left.jpg").rename("inbox/4_left.jpg")
        add_patient(5)
    assert read_column("run/results.csv", "patient") == ["1", "2", "4", "5"]

    pdrscan.screen_to_folder("inbox/5_left.jpg", "run")
    assert read_column("run/results.csv", "patient") == ["1", "2", "4", "5"]


def test_archived_eye_stays_in_exam():
    with run_watcher():
        add_patient(1)
        Path("inbox/done").mkdir()
        shutil.move("inbox/1_left.jpg", "inbox/done")
        save_unique_image("inbox/1_right.jpg", 10)
        add_patient(2)
    assert read_column("run/results.csv", "patient") == ["1", "1", "2"]


def test_reused_file_name_keeps_both_images():
    with run_watcher(masks=True) as entries:
        for seed in (1, 2):
            save_unique_image("inbox/IMG_0001.jpg", seed)
            wait_until(lambda seed=seed: len(entries) == seed)
    assert read_column("run/referrals.csv", "image_count") == ["1", "1"]
    assert Path("run/masks/nv/IMG_0001.jpg.png").exists()
    assert Path(f"run/masks/nv/earlier/{entries[0].key}/IMG_0001.jpg.png").exists()


def test_watch_continues_run_among_inputs():
    save_unique_image("inbox/1_left.jpg", 1)
    pdrscan.screen_to_folder("inbox", "inbox/run")
    with run_watcher("inbox/run", unreadable_timeout=0) as entries:
        add_patient(2, out="inbox/run")
        add_patient(3, out="inbox/run")
    assert [entry.name for entry in entries] == ["2_left.jpg", "3_left.jpg"]
    assert read_column("inbox/run/results.csv", "patient") == ["1", "2", "3"]


def test_watch_rereads_manifest():
    Path("list.csv").write_text("image,patient,eye\nIMG_1.jpg,A1,left\n")
    with run_watcher(manifest="list.csv"):
        save_unique_image("inbox/IMG_1.jpg", 1)
        save_unique_image("inbox/IMG_2.jpg", 2)
        wait_until(lambda: read_column("run/results.csv", "patient") == ["", "A1"])
        with open("list.csv", "a") as file:
            file.write("IMG_2.jpg,B2,left\n")
        wait_until(lambda: read_column("run/results.csv", "patient") == ["A1", "B2"])
