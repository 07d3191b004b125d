"""Fill a directory with links to images in the proportions of a screening clinic.

Usage: python benchmarks/clinic_mix.py OUTPUT_DIRECTORY DATASET...

It uses graded JPEGs of 1 to 16 megapixels from each data set's test split, or from its validation
split if it has no other.
"""

import sys
from pathlib import Path

from PIL import Image

from pdrscan.datasets.dataset import open_dataset
from pdrscan.utils.hashing import compute_key

IMAGE_COUNTS = {"0": 140, "1": 20, "2": 22, "3": 8, "4": 10}  # by grade: 20% referable, 5% PDR


def is_suitable(sample):
    with Image.open(sample.path) as image:
        return image.format == "JPEG" and 1e6 <= image.width * image.height <= 16.2e6


def main(output_directory, *dataset_paths):
    samples = []
    for dataset in map(open_dataset, dataset_paths):
        held_out = [sample for sample in dataset.samples if sample.split == "test"]
        samples += filter(is_suitable, held_out or dataset.get_split("val"))
    samples.sort(key=lambda sample: compute_key(sample.image))
    Path(output_directory).mkdir()
    for grade, image_count in IMAGE_COUNTS.items():
        paths = [sample.path.resolve() for sample in samples if sample.grade == grade]
        for index in range(image_count):
            link = Path(output_directory, f"{compute_key(grade, index)}.jpg")
            link.symlink_to(paths[index % len(paths)])
        print(f"Grade {grade}: {image_count} links to {len(paths[:image_count])} images")


if __name__ == "__main__":
    main(*sys.argv[1:])
