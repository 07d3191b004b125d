"""Nothing is lost when a run, a worker, a scheduler or the disk fails."""

import errno
import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest
from helpers import PDRSCAN_COMMAND, read_csv, save_image
from run_helpers import TIMEOUT_SECONDS, wait_until

import pdrscan
from pdrscan.model.sessions import PROVIDERS

IMAGE_COUNT = 24


@pytest.fixture(scope="module")
def archive(tmp_path_factory, demo_images):
    root = tmp_path_factory.mktemp("archive")
    images = list(demo_images.values())
    for index in range(IMAGE_COUNT):
        save_image(images[index % len(images)], root / f"{index}.jpg", quality=50 + index)
    return root


@pytest.fixture(scope="module")
def expected_rows(archive, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    pdrscan.screen_to_folder(archive, run_directory)
    return read_csv(run_directory / "results.csv")


@contextmanager
def start_screening(archive, run_directory, *options):
    """Yield a `screen` process once it has committed some results."""
    command = [*PDRSCAN_COMMAND, "screen", archive, "--out", run_directory, *options]
    with subprocess.Popen(
        command, start_new_session=True, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            # Results are committed after their thumbnails, so this waits for a second batch.
            for _ in range(2):
                thumbnail_count = count_thumbnails(run_directory)
                wait_until(lambda count=thumbnail_count: count_thumbnails(run_directory) > count)
            yield process
        finally:
            process.kill()


def count_thumbnails(run_directory):
    return len(list(run_directory.glob("report/*/[!.]*.jpg")))


@contextmanager
def start_cluster(worker_count):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Dask sets OMP_NUM_THREADS for this process, which would change later tests' arithmetic.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=worker_count, memory_limit=0, **options) as cluster,
    ):
        yield cluster


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_screen_resumes_after_signal(signal_number, archive, expected_rows, tmp_path):
    with start_screening(archive, tmp_path, "--workers", "1") as process:
        with pytest.raises(pdrscan.PdrscanError, match="another pdrscan"):
            pdrscan.screen_to_folder(archive, tmp_path)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) != 0
    wait_until(lambda: not any(map(is_running, children)))
    assert not json.loads((tmp_path / "run.json").read_text())["finished"]
    assert not list(tmp_path.glob("*.csv"))
    assert not (tmp_path / "report.html").exists()

    assert pdrscan.screen_to_folder(archive, tmp_path).screened < IMAGE_COUNT
    assert read_csv(tmp_path / "results.csv") == expected_rows
    assert count_thumbnails(tmp_path) == IMAGE_COUNT


def test_screen_resumes_after_enospc(cli, archive, expected_rows, monkeypatch):
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        if count_thumbnails(Path("run")) >= IMAGE_COUNT - 4:
            write_bytes(path, content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        outcome = cli("screen", archive, "--out", "run")
    assert outcome.exit_code == 2
    assert "No space left" in outcome.output
    assert "unchanged" in cli("screen", archive, "--out", "run").output
    assert read_csv("run/results.csv") == expected_rows


def test_cluster_survives_worker_loss(archive, expected_rows, tmp_path):
    with (
        start_cluster(2) as cluster,
        start_screening(archive, tmp_path, "--cluster", cluster.scheduler_address) as process,
    ):
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert read_csv(tmp_path / "results.csv") == expected_rows


def test_scheduler_loss_is_reported(archive, tmp_path):
    with (
        start_cluster(1) as cluster,
        start_screening(archive, tmp_path, "--cluster", cluster.scheduler_address) as process,
    ):
        cluster.sync(cluster.scheduler.close)
        _, error_output = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 2
    assert "connection to the Dask scheduler was lost" in error_output
    assert "Traceback" not in error_output


def test_batched_inference_matches(archive, expected_rows, tmp_path, monkeypatch):
    """Run the `--device cuda` code path with the CPU provider."""
    monkeypatch.setitem(PROVIDERS, "cuda", PROVIDERS["cpu"])
    pdrscan.screen_to_folder(archive, tmp_path, device="cuda")
    rows = {row["image"]: row for row in read_csv(tmp_path / "results.csv")}
    for expected in expected_rows:
        row = rows[expected["image"]]
        assert row["flag"] == expected["flag"]
        assert float(row["p_pdr"] or 0) == pytest.approx(float(expected["p_pdr"] or 0), abs=1e-4)
