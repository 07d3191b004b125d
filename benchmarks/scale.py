"""Memory over a long run, and the latency of updates to a large one.

python benchmarks/scale.py [--latency-only] [DIRECTORY_OF_JPEGS]
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
from measuring import PDRSCAN_COMMAND, create_symlinks, find_source_images, measure_command
from reading_helpers import make_reading
from run_helpers import wait_until

import pdrscan
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.storage.run_directory import edit_run
from pdrscan.utils.hashing import compute_file_fingerprint
from pdrscan.workflows.run_session import RunSession

WATCHED_IMAGE_COUNT = 10_000
EXAM_COUNT = 20_000
TRIAL_COUNT = 10


def measure_screening(image_paths, directory):
    for image_count in (1_000, 10_000):
        inputs = create_symlinks(image_paths, image_count, directory / str(image_count))
        command = (*PDRSCAN_COMMAND, "screen", inputs, "--out", directory / f"run{image_count}")
        first_run, rerun = measure_command(*command), measure_command(*command)
        print(
            f"{image_count} images: {image_count / first_run.seconds:.1f} a second, peak "
            f"{first_run.megabytes:.0f} MB; a rerun with nothing new takes {rerun.seconds:.1f} s"
        )


def create_large_run(image_path, image_count, directory):
    """Return an input directory and its run, with one result copied to every eye."""
    inputs, run_directory = directory / "inputs", directory / "run"
    inputs.mkdir(parents=True)
    pdrscan.screen_to_folder(image_path, run_directory)
    with edit_run(run_directory) as database:
        (template,) = database.list_entries()
        database.delete_entry(template.key)
        for index in range(image_count):
            path = inputs / f"{index // 2 + 1}_{('left', 'right')[index % 2]}.jpg"
            path.touch()  # An unchanged file is not read again.
            database.put_entry(
                replace(
                    template,
                    key=f"{index:020x}",
                    position=index,
                    sha256=f"{index:064x}",
                    path=str(path),
                    name=path.name,
                    output_name=path.name,
                    fingerprint=compute_file_fingerprint(str(path)),
                    files=[],
                    result=replace(template.result, image=str(path)),
                )
            )
    return inputs, run_directory


def measure_watch_latency(image_path, directory):
    inputs, run_directory = create_large_run(image_path, WATCHED_IMAGE_COUNT, directory)
    command = [*PDRSCAN_COMMAND, "watch", str(inputs), "--out", str(run_directory)]
    durations, cpu_durations = [], []
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            for trial in range(TRIAL_COUNT + 1):
                row_start = f"\nnew{trial},".encode()
                (inputs / f"new{trial}_left.jpg").write_bytes(image_path.read_bytes() + row_start)
                start_time, start_cpu_time = time.perf_counter(), get_cpu_time(process)
                wait_until(
                    lambda text=row_start: text in (run_directory / "referrals.csv").read_bytes()
                )
                durations.append(time.perf_counter() - start_time)
                cpu_durations.append(get_cpu_time(process) - start_cpu_time)
                time.sleep(2 + trial / TRIAL_COUNT)  # Images arrive at every phase of the polling.
        finally:
            process.terminate()
    # The first trial includes the watcher's start-up.
    print_durations(f"New image to referrals.csv, {WATCHED_IMAGE_COUNT} images", durations[1:])
    print_durations("  CPU time", cpu_durations[1:])


def get_cpu_time(process):
    """Return the CPU seconds of `process` and its workers, which other load affects little."""
    return sum(sum(item.cpu_times()[:2]) for item in [process, *process.children()])


def measure_save_latency(image_path, directory):
    _, run_directory = create_large_run(image_path, 2 * EXAM_COUNT, directory)
    durations, cpu_durations = [], []
    with RunSession.open(run_directory) as session:
        session.refresh_outputs()
        for trial in range(TRIAL_COUNT):
            reading = make_reading("Ada", "active_nv", sha256=f"{2 * trial:064x}")
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            ReviewDatabase(run_directory).add_reading(reading, replaces=None)
            session.refresh_outputs()
            durations.append(time.perf_counter() - start_time)
            cpu_durations.append(time.process_time() - start_cpu_time)
    assert (run_directory / "referrals.csv").read_text().count(",Ada,") == TRIAL_COUNT
    print_durations(f"Saved reading to all outputs, {EXAM_COUNT} exams", durations)
    print_durations("  CPU time", cpu_durations)


def print_durations(label, durations):
    print(f"{label}: median {statistics.median(durations):.2f} s, maximum {max(durations):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory", nargs="?")
    parser.add_argument("--latency-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        image_paths = find_source_images(arguments.image_directory, directory)
        measure_watch_latency(image_paths[0], directory / "watch")
        measure_save_latency(image_paths[0], directory / "save")
        if not arguments.latency_only:
            measure_screening(image_paths, directory)


if __name__ == "__main__":
    main()
