"""Time the HTTP API and the workbench.

python benchmarks/served.py {api,workbench} [DIRECTORY_OF_JPEGS]
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import httpx
import psutil
from measuring import PDRSCAN_COMMAND, create_symlinks, find_source_images, measure_command
from scale import create_large_run, print_durations

# isort: split
# Importing `measuring` adds the tests directory to the path.
from browser import Page, start_browser
from helpers import run_server, wait_until

from pdrscan.workflows.run_session import RunSession

API_IMAGE_COUNT = 400
API_CLIENT_COUNT = 16
EXAM_COUNT = 20_000
SAVE_COUNT = 15
UPLOAD_COUNT = 5
EYES = ("left", "right")
READY_SELECTOR = "#panel:has(#categories[aria-disabled=false])"
# Resolves to the seconds from the key press to the frame after the next image is displayed.
MEASURE_NEXT_IMAGE = """
  const heading = document.getElementById("image-name");
  const previousName = heading.textContent;
  const waitForFrame = () => new Promise(requestAnimationFrame);
  const startTime = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "3", bubbles: true }));
  return (async () => {
    while (heading.textContent === previousName) await waitForFrame();
    await waitForFrame();
    return (performance.now() - startTime) / 1000;
  })();
"""


def benchmark_api(jpeg_paths, directory):
    input_directory = create_symlinks(jpeg_paths, API_IMAGE_COUNT, directory / "images")
    screening = measure_command(
        *PDRSCAN_COMMAND, "screen", input_directory, "--out", directory / "run"
    )
    contents = islice(cycle([path.read_bytes() for path in jpeg_paths]), API_IMAGE_COUNT)
    with run_server("serve") as server, httpx.Client(base_url=server.address, timeout=60) as client:

        def post_image(content):
            client.post("api/screen", files={"file": ("eye.jpg", content)}).raise_for_status()

        start_time = time.perf_counter()
        with ThreadPoolExecutor(API_CLIENT_COUNT) as executor:
            list(executor.map(post_image, contents))
        api_seconds = time.perf_counter() - start_time
    print(f"{API_CLIENT_COUNT} API clients: {API_IMAGE_COUNT / api_seconds:.1f} images/s")
    print(f"Command line: {API_IMAGE_COUNT / screening.seconds:.1f} images/s")


def make_unique_jpeg(jpeg_paths, index):
    """Return a JPEG's bytes with a suffix that changes its SHA-256 and not its pixels."""
    return jpeg_paths[index % len(jpeg_paths)].read_bytes() + str(index).encode()


def create_gradable_run(jpeg_paths, directory):
    """Return a run of EXAM_COUNT exams, in which the images named `graded*` have real files."""
    graded_count = SAVE_COUNT + 1
    _, run_directory = create_large_run(jpeg_paths[0], 2 * EXAM_COUNT - graded_count, directory)
    with RunSession.open(run_directory) as session:
        for index in range(graded_count):
            path = directory / f"graded{index // 2}_{EYES[index % 2]}.jpg"
            path.write_bytes(make_unique_jpeg(jpeg_paths, index))
            session.add_file(path)
    return run_directory


def benchmark_workbench(jpeg_paths, directory):
    run_directory = create_gradable_run(jpeg_paths, directory)
    report_path = run_directory / "report.html"  # the last file that a refresh writes

    def wait_for_refresh(start_time):
        """Return the seconds from `start_time` to the next write of the report."""
        wait_until(lambda: report_path.stat().st_mtime > start_time)
        return report_path.stat().st_mtime - start_time

    start_time = time.time()
    with run_server("review", run_directory) as server, start_browser("chromium") as driver:
        print(f"Server start, to the first refresh: {wait_for_refresh(start_time):.1f} s")
        server_process = psutil.Process(server.process.pid)

        def get_cpu_seconds():
            return sum(server_process.cpu_times()[:2])

        page = Page(driver)
        page.open(server.address)
        page.fill("#sign-in [name=grader]", "benchmark")
        start_time = time.time()
        page.press("Enter")
        page.wait_for_element(".row")
        print(f"List of {EXAM_COUNT} exams: {time.time() - start_time:.2f} s")
        page.fill("#search", "graded")
        page.click(".row")
        page.wait_for_element(READY_SELECTOR)

        next_image_seconds, refresh_seconds, cpu_seconds = [], [], []
        for _ in range(SAVE_COUNT):
            start_time, start_cpu_seconds = time.time(), get_cpu_seconds()
            next_image_seconds.append(page.evaluate(MEASURE_NEXT_IMAGE))
            refresh_seconds.append(wait_for_refresh(start_time))
            page.wait_for_element(READY_SELECTOR)
            cpu_seconds.append(get_cpu_seconds() - start_cpu_seconds)
        print_durations("Save to next image", next_image_seconds)
        print_durations("Save to rewritten tables and report", refresh_seconds)
        print_durations("Server CPU time per save, with previews", cpu_seconds)

        refresh_seconds, cpu_seconds = [], []
        for index in range(2 * EXAM_COUNT, 2 * EXAM_COUNT + UPLOAD_COUNT):
            files = {"file": (f"{index}_left.jpg", make_unique_jpeg(jpeg_paths, index))}
            start_cpu_seconds = get_cpu_seconds()
            httpx.post(f"{server.address}api/uploads", files=files, timeout=120).raise_for_status()
            refresh_seconds.append(wait_for_refresh(time.time()))
            cpu_seconds.append(get_cpu_seconds() - start_cpu_seconds)
        print_durations("Screened upload to rewritten tables and report", refresh_seconds)
        print_durations("Server CPU time per upload", cpu_seconds)


def main(target, jpeg_directory=None):
    run_benchmark = {"api": benchmark_api, "workbench": benchmark_workbench}[target]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        run_benchmark(find_source_images(jpeg_directory, directory), directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
