"""Inputs, readings and waiting, for tests of run directories."""

import time
from functools import cache
from pathlib import Path

import numpy as np
from helpers import read_csv, save_image
from PIL import Image
from reading_helpers import make_reading

from pdrscan.imaging.sample_image import load_sample_image
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.workflows.run_session import RunSession

TIMEOUT_SECONDS = 120
POLL_SECONDS = 0.02
IMAGE_SIZE = 448


@cache
def load_small_image():
    return np.asarray(Image.fromarray(load_sample_image()).resize((IMAGE_SIZE, IMAGE_SIZE)))


def save_unique_image(path, seed):
    """Save the sample photograph with content that no other `seed` gives."""
    pixels = load_small_image().copy()
    pixels[200:216, 200:216] += np.random.default_rng(seed).integers(0, 12, (16, 16, 3), np.uint8)
    return save_image(pixels, Path(path), quality=95)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(POLL_SECONDS)


def get_snapshot(run_directory):
    with RunSession.open(run_directory) as session:
        return session.get_snapshot()


def save_reading(run_directory, name, category, grader="Ada"):
    """Store a reading of the listed image `name`, and return the image's SHA-256."""
    (entry,) = (item for item in get_snapshot(run_directory).entries.values() if item.name == name)
    fields = {"key": entry.key, "path": entry.path, "sha256": entry.sha256}
    reading = make_reading(grader, category, width=IMAGE_SIZE, height=IMAGE_SIZE, **fields)
    ReviewDatabase(Path(run_directory)).add_reading(reading, replaces=None)
    return entry.sha256


def get_categories(run_directory):
    """Return the categories of each listed image's readings, by its name."""
    snapshot = get_snapshot(run_directory)
    return {
        entry.name: [reading.category for reading in snapshot.readings.get(entry.sha256, [])]
        for entry in snapshot.entries.values()
    }


def read_column(path, column):
    """Return a column's sorted values; none while the file does not exist."""
    return sorted(row[column] for row in read_csv(path)) if Path(path).exists() else []


def list_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)
