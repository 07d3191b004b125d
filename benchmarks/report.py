"""Writing and opening the report of 20,000 exams: `python benchmarks/report.py`."""

import statistics
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from pdrscan.core.run_layout import REPORT_FILE
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.storage.run_directory import edit_run
from pdrscan.workflows.demo import run_demo
from pdrscan.workflows.run_session import RunSession

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import Page, start_browser
from reading_helpers import make_reading

EXAM_COUNT = 20_000
REPEAT_COUNT = 5


def add_exams(run_directory):
    """Add `EXAM_COUNT` patients with one exam of two images, copied from the run's entries."""
    with RunSession.open(run_directory) as session:
        keys = list(session.get_snapshot().entries)
    with edit_run(run_directory) as database:
        templates = [database.get_entry(key) for key in keys]
        for index in range(2 * EXAM_COUNT):
            template = templates[index % len(templates)]
            name = f"P{index // 2}/2027-01-04/cap_{('OD', 'OS')[index % 2]}_1.png"
            key = f"{index:020x}"
            entry = replace(
                template,
                key=key,
                sha256=f"{index:064x}",
                name=name,
                output_name=name,
                path=f"/export/{name}",
                files=[
                    f"report/{key[:2]}/{key}{Path(file).suffix}"
                    for file in template.files
                    if file.startswith("report/")
                ],
                result=replace(template.result, image=f"export/{name}"),
            )
            database.put_entry(entry)


def get_cpu_seconds():
    """Return the CPU time of this process and its descendants, such as a browser."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    cpu_seconds = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            cpu_seconds += sum(process.cpu_times()[:4])
    return cpu_seconds


def print_duration(label, action, repeat_count=REPEAT_COUNT):
    wall_times, cpu_times = [], []
    for index in range(repeat_count):
        wall_start, cpu_start = time.perf_counter(), get_cpu_seconds()
        action(index)
        wall_times.append(time.perf_counter() - wall_start)
        cpu_times.append(get_cpu_seconds() - cpu_start)
    print(
        f"{label}: median {statistics.median(wall_times):.2f} s, maximum {max(wall_times):.2f} s; "
        f"{statistics.median(cpu_times):.2f} s of CPU time"
    )


def measure_writing(run_directory):
    with RunSession.open(run_directory) as session:

        def save_reading(index):
            reading = make_reading("Ada", "active_nv", sha256=f"{index:064x}")
            ReviewDatabase(run_directory).add_reading(reading, replaces=None)
            session.refresh_outputs()

        print_duration("Load the run and write all outputs", lambda _: session.refresh_outputs(), 1)
        print_duration("Save a reading and rewrite the outputs", save_reading)
    print(f"{REPORT_FILE} has {(run_directory / REPORT_FILE).stat().st_size / 1e6:.0f} MB")


def measure_opening(run_directory, browser_name):
    with start_browser(browser_name) as driver:
        page = Page(driver)

        def open_report(index):
            page.open(f"{(run_directory / REPORT_FILE).as_uri()}?{index}")
            page.wait_for_element("#cards article")

        print_duration(f"Open in {browser_name}", open_report)
        print(f"  {page.get_text('#totals')}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = run_demo(temporary_directory).folder
        add_exams(directory)
        measure_writing(directory)
        for name in ("chromium", "firefox"):
            measure_opening(directory, name)
