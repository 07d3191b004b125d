"""No seeded sequence of screen, rename, read, export and kill -9 loses a reading or a user file."""

import os
import random
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from helpers import read_csv
from run_helpers import TIMEOUT_SECONDS, get_snapshot, list_files, save_reading, save_unique_image

from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.utils.hashing import compute_sha256
from pdrscan.workflows.run_summaries import WORKLIST_FILES

ROUND_COUNT = 4
USER_DIRECTORIES = ("images", "dicom", "report", "masks/nv")
# Runs the command line and kills it just before its Nth rename or deletion below a directory.
KILL_SCRIPT = """
import itertools, os, signal, sys
from pdrscan.cli.main import main

root, kill_index, operation_indices = sys.argv.pop(1), int(sys.argv.pop(1)), itertools.count()

def count_operation(event, arguments):
    if event in ("os.rename", "os.remove") and os.path.abspath(arguments[0]).startswith(root):
        if next(operation_indices) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count_operation)
main()
"""


class Clinic:
    """A directory that holds both the inputs and the run, and what it is expected to hold."""

    def __init__(self, cli, seed):
        self.cli = cli
        self.rng = random.Random(seed)
        self.numbers = count(1)
        self.directory = Path("clinic")
        self.hashes_by_name = {}
        self.categories_by_hash = {}
        self.kill_count = 0

    @property
    def screen_arguments(self):
        return ["screen", self.directory, "--out", self.directory, "--masks", "--workers", "1"]

    @property
    def export_arguments(self):
        return ["data", "import", "reviews", self.directory, "--out", "exported"]

    def create_name(self):
        return f"{self.rng.choice(USER_DIRECTORIES)}/{next(self.numbers)}_left.jpg"

    def add_image(self, name=None):
        name = name or self.create_name()
        path = save_unique_image(self.directory / name, next(self.numbers))
        self.hashes_by_name[name] = compute_sha256(path)

    def rename_image(self):
        old_name, new_name = self.rng.choice(sorted(self.hashes_by_name)), self.create_name()
        (self.directory / new_name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / old_name).rename(self.directory / new_name)
        self.hashes_by_name[new_name] = self.hashes_by_name.pop(old_name)
        return old_name

    def reuse_name(self):
        self.add_image(self.rename_image())

    def rename_directory(self):
        self.directory = self.directory.rename(f"clinic{next(self.numbers)}")

    def read_image(self):
        entries = get_snapshot(self.directory).entries.values()
        names = sorted(item.name for item in entries if item.sha256 not in self.categories_by_hash)
        if names:
            category = self.rng.choice(["no_nv", "past_nv", "active_nv"])
            sha256 = save_reading(self.directory, self.rng.choice(names), category)
            self.categories_by_hash[sha256] = category

    def screen(self):
        assert self.cli(*self.screen_arguments).exit_code == 0

    def export(self):
        self.cli(*self.export_arguments)

    def kill_screen(self):
        self.run_until_kill(self.screen_arguments, self.rng.randrange(50))

    def kill_export(self):
        self.run_until_kill(self.export_arguments, self.rng.randrange(6))

    def run_until_kill(self, arguments, kill_index):
        command = [sys.executable, "-c", KILL_SCRIPT, os.getcwd(), str(kill_index), *arguments]
        process = subprocess.run(command, timeout=TIMEOUT_SECONDS)
        self.kill_count += process.returncode == -signal.SIGKILL

    def assert_nothing_lost(self):
        hashes = {name: compute_sha256(self.directory / name) for name in self.hashes_by_name}
        readings = ReviewDatabase(self.directory).list_readings()
        assert hashes == self.hashes_by_name
        assert {item.sha256: item.category for item in readings} == self.categories_by_hash


@pytest.mark.parametrize("seed", range(int(os.environ.get("PDRSCAN_TEST_SEEDS", 2))))
def test_random_operations_lose_nothing(cli, seed):
    clinic = Clinic(cli, seed)
    for _ in range(3):
        clinic.add_image()
    clinic.screen()
    clinic.read_image()
    operations = [
        clinic.add_image,
        clinic.rename_image,
        clinic.reuse_name,
        clinic.rename_directory,
        clinic.read_image,
        clinic.export,
        clinic.kill_screen,
    ] * ROUND_COUNT + [clinic.screen, clinic.kill_export] * 2
    clinic.rng.shuffle(operations)
    for operation in operations:
        operation()
        clinic.assert_nothing_lost()
    clinic.screen()
    clinic.export()

    entries = get_snapshot(clinic.directory).entries.values()
    output_files = {path for entry in entries for path in entry.files}
    nested_files = {name for name in list_files(clinic.directory) if "/" in name}
    exported_categories = {
        compute_sha256(Path("exported", row["image"])): row["category"]
        for row in read_csv("exported/labels.csv")
    }
    assert clinic.kill_count > 0
    assert len(entries) == len(clinic.hashes_by_name)
    assert {entry.name: entry.sha256 for entry in entries} == clinic.hashes_by_name
    assert nested_files - {*WORKLIST_FILES} == {*output_files, *clinic.hashes_by_name}
    assert exported_categories == clinic.categories_by_hash
