"""The CPU time of each stage of a screening run, with all jobs on one thread.

Usage: python benchmarks/stages.py IMAGE_DIRECTORY [MODEL_DIRECTORY]
"""

import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import cv2

from pdrscan.imaging import geometry
from pdrscan.imaging.io import reader
from pdrscan.model import runtime
from pdrscan.screening import pipeline
from pdrscan.utils.executors import open_thread_pool
from pdrscan.workflows import screen_job, screen_run

STAGES = {
    "decoding": [(reader, "decode_raster")],
    "cropping": [(geometry, "detect_field_of_view"), (geometry, "_resample_square")],
    "preprocessing": [(runtime, "preprocess_image"), (runtime, "resize_crop")],
    "postprocessing and gate": [
        (runtime, "compute_map_scores"),
        (runtime, "build_prediction"),
        *((pipeline, name) for name in ("find_lesions", "assess_quality", "extract_polygons")),
    ],
    "thumbnails": [(screen_job, "render_report_images")],
}
stage_seconds, call_counts = Counter(), Counter()


def add_timer(stage, function):
    def run_timed(*arguments):
        start_time = time.thread_time()
        result = function(*arguments)
        stage_seconds[stage] += time.thread_time() - start_time
        call_counts[stage] += 1
        return result

    return run_timed


def main(image_directory, model=None):
    cv2.setNumThreads(0)
    for stage, targets in STAGES.items():
        for module, name in targets:
            setattr(module, name, add_timer(stage, getattr(module, name)))
    load_network = runtime.load_network
    runtime.load_network = lambda path, device: add_timer(path.stem, load_network(path, device))
    screen_run.create_pool_factory = lambda *_: partial(open_thread_pool, 1)
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        summary = screen_run.screen_to_folder(image_directory, Path(directory), model=model)
    total_seconds = time.process_time() - start_time
    stage_seconds["hashing, storage and reports"] = total_seconds - stage_seconds.total()
    print("| stage | calls | ms per image | share |\n|---|---|---|---|")
    for stage, seconds in stage_seconds.items():
        figures = f"{1000 * seconds / summary.screened:.1f} | {seconds / total_seconds:.0%}"
        print(f"| {stage} | {call_counts[stage]} | {figures} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
