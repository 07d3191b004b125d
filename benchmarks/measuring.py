"""Timing whole commands, and creating their inputs."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import psutil
from PIL import Image

from pdrscan.imaging.sample_image import load_sample_image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import PDRSCAN_COMMAND, run_server, save_dicom  # noqa: E402, F401

SAMPLE_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float  # The peak of resident memory, summed over the process and its workers.


def measure_command(*command):
    """Run `command` and return its wall time and peak memory."""
    start_time, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(item.memory_info().rss for item in processes))
        with suppress(psutil.TimeoutExpired):
            exit_code = process.wait(SAMPLE_INTERVAL_SECONDS)
            break
    if exit_code:
        raise SystemExit(f"{command} exited with status {exit_code}")
    return Measurement(time.perf_counter() - start_time, peak_bytes / 1e6)


def find_source_images(directory, temporary_directory):
    """Return the JPEGs in `directory`; without one, the sample photograph at 12 megapixels."""
    if directory:
        return sorted(path.resolve() for path in Path(directory).glob("*.jp*g"))
    image = Image.new("RGB", (4288, 2848))
    image.paste(Image.fromarray(load_sample_image()).resize((3400, 3400)), (444, -276))
    image.save(temporary_directory / "original.jpg", quality=90)
    return [temporary_directory / "original.jpg"]


def create_symlinks(paths, link_count, directory):
    """Create `directory` with `link_count` links that cycle through `paths`, and return it."""
    directory.mkdir()
    for index, path in enumerate(islice(cycle(paths), link_count)):
        (directory / f"{index}{path.suffix}").symlink_to(path)
    return directory
