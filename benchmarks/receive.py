"""`pdrscan receive` under DCMTK's storescu: durability across SIGKILL, memory and latency.

Usage: python benchmarks/receive.py [--images 1000] [--run-size 10000]

The images are copies of the demo photograph, one patient each. For the latency in a large run, the
run is filled with copies of a screened entry. Exits with an error if an acknowledged image is lost.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import psutil

from pdrscan.imaging.sample_image import load_sample_image
from pdrscan.storage.run_directory import edit_run

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import read_csv, save_dicom, wait_until  # noqa: E402
from pacs_helpers import LOOPBACK, run_receiver  # noqa: E402

IMAGE_SIDE = 512
LATENCY_SAMPLE_COUNT = 5
CAPTURE_INTERVAL_SECONDS = 15
SCREENING_TIMEOUT_SECONDS = 3600


def find_storescu():
    """Return DCMTK's program, not the script of the same name that pynetdicom installs."""
    directories = [path for path in os.get_exec_path() if path != sysconfig.get_path("scripts")]
    return shutil.which("storescu", path=os.pathsep.join(directories)) or sys.exit("needs DCMTK")


def write_images(directory, prefix, count):
    """Write DICOM files, each named after its patient id."""
    pixels = cv2.resize(load_sample_image(), (IMAGE_SIDE, IMAGE_SIDE), interpolation=cv2.INTER_AREA)
    patients = [f"{prefix}{index:05}" for index in range(count)]
    return [save_dicom(pixels, directory / name, "jpeg", PatientID=name) for name in patients]


def send_images(port, paths):
    """Yield each path once storescu reports its acknowledgement."""
    command = [find_storescu(), "--verbose", "--propose-jpeg8", LOOPBACK, str(port), *paths]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}, **options) as process:
        for line in process.stdout:
            if "Sending file: " in line:
                current_path = Path(line.partition("Sending file: ")[2].strip())
            elif "Received Store Response (Success)" in line:
                yield current_path


def read_patients(run_directory):
    return {row["patient"] for row in read_csv(run_directory / "referrals.csv")}


def measure_memory(process):
    """Return the resident megabytes of `process`, and those of its workers."""
    parent, worker_bytes = psutil.Process(process.pid), 0
    for child in parent.children(recursive=True):
        with suppress(psutil.Error):
            worker_bytes += child.memory_info().rss
    return parent.memory_info().rss / 1e6, worker_bytes / 1e6


def send_until_killed(run_directory, paths):
    """Kill the receiver after half of `paths`, and return the acknowledged ones."""
    acknowledged_paths = set()
    with run_receiver(run_directory) as receiver:
        for path in send_images(receiver.port, paths):
            acknowledged_paths.add(path)
            if len(acknowledged_paths) == len(paths) // 2:
                receiver.process.kill()
    return acknowledged_paths


def benchmark_recovery(run_directory, paths):
    acknowledged_paths = send_until_killed(run_directory, paths)
    listed_count = len(read_patients(run_directory))
    print(f"Killed with {len(acknowledged_paths)} acknowledged and {listed_count} listed")
    with run_receiver(run_directory) as receiver:
        start_time = time.monotonic()
        remaining_paths = [path for path in paths if path not in acknowledged_paths]
        sent_count = sum(1 for _ in send_images(receiver.port, remaining_paths))
        print(f"Sent the other {sent_count} in {time.monotonic() - start_time:.1f} s")
        for tenth in range(1, 11):
            while len(read_patients(run_directory)) < tenth * len(paths) // 10:
                if time.monotonic() - start_time > SCREENING_TIMEOUT_SECONDS:
                    sys.exit(
                        f"lost: {sorted({p.name for p in paths} - read_patients(run_directory))}"
                    )
                time.sleep(1)
            service_megabytes, worker_megabytes = measure_memory(receiver.process)
            print(
                f"{10 * tenth:>3}% listed after {time.monotonic() - start_time:.0f} s: "
                f"service {service_megabytes:.0f} MB, workers {worker_megabytes:.0f} MB"
            )
    patients = sorted(row["patient"] for row in read_csv(run_directory / "results.csv"))
    if patients != [path.name for path in paths]:
        sys.exit("results.csv does not list each image exactly once")
    print(f"Each of {len(paths)} images is listed exactly once")


def fill_run(run_directory, entry_count):
    with edit_run(run_directory) as database:
        entries = database.list_entries()
        template = entries[0]
        for index in range(len(entries), entry_count):
            patient = f"F{index:05}"
            entry = replace(
                template,
                key=f"{index:020x}",
                position=index,
                sha256=f"{index:064x}",
                path=str(run_directory / patient),
                name=patient,
                output_name=patient,
                metadata=replace(template.metadata, patient=patient),
                result=replace(template.result, image=patient, patient=patient),
            )
            database.put_entry(entry)


def measure_latency(port, path, run_directory):
    """Return the seconds from starting storescu until `referrals.csv` lists the image."""
    start_time = time.monotonic()
    list(send_images(port, [path]))
    wait_until(lambda: path.name.encode() in (run_directory / "referrals.csv").read_bytes())
    return time.monotonic() - start_time


def benchmark_latency(run_directory, paths):
    with run_receiver(run_directory) as receiver:
        run_size, latencies = len(read_patients(run_directory)), []
        for path in paths:
            time.sleep(CAPTURE_INTERVAL_SECONDS)
            latencies.append(measure_latency(receiver.port, path, run_directory))
        service_megabytes, _ = measure_memory(receiver.process)
    print(
        f"Latency in a run of {run_size}: median {statistics.median(latencies):.2f} s, "
        f"maximum {max(latencies):.2f} s (n={len(latencies)}); service {service_megabytes:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--run-size", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_directory = Path(temporary_directory, "images")
        run_directory = Path(temporary_directory, "run")
        benchmark_recovery(run_directory, write_images(image_directory, "A", arguments.images))
        benchmark_latency(run_directory, write_images(image_directory, "B", LATENCY_SAMPLE_COUNT))
        fill_run(run_directory, arguments.run_size)
        benchmark_latency(run_directory, write_images(image_directory, "C", LATENCY_SAMPLE_COUNT))


if __name__ == "__main__":
    main()
