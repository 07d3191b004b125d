"""Measure the CPU time of `data check` and `data import`, and of their duplicate search.

python benchmarks/data_commands.py DATASET [STRIDE]

STRIDE (default 1) selects every n-th row of the data set.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pdrscan.datasets.dataset import open_dataset
from pdrscan.datasets.duplicates import find_duplicates
from pdrscan.utils.progress import disable_progress
from pdrscan.workflows.check import load_validated_dataset
from pdrscan.workflows.import_dataset import import_dataset

SIGNATURE_LENGTH = 1672


def print_cpu_time(label, row_count, function, *arguments):
    start_time = time.process_time()
    function(*arguments)
    print(f"{label}, {row_count} rows: {time.process_time() - start_time:.1f} s", flush=True)


def main(dataset_path, stride="1"):
    samples = open_dataset(dataset_path).samples[:: int(stride)]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        arguments = dataset_path, directory / "sheet.html", disable_progress
        arguments += (lambda dataset: replace(dataset, samples=samples),)
        print_cpu_time("check", len(samples), load_validated_dataset, *arguments)
        (directory / "source/0").mkdir(parents=True)
        for index, sample in enumerate(samples):
            (directory / f"source/0/{index}{sample.path.suffix}").symlink_to(sample.path.resolve())
        arguments = "folders", directory / "source", directory / "imported"
        print_cpu_time("import", len(samples), import_dataset, *arguments)
    signatures = np.random.default_rng(0).normal(0, 0.02, (len(samples), SIGNATURE_LENGTH))
    pairs = find_duplicates(list(signatures.astype(np.float16)))
    print_cpu_time("duplicate search of the import", len(samples), list, pairs)


if __name__ == "__main__":
    main(*sys.argv[1:])
