"""The input gate, and flag stability, on altered copies of a data set's validation images.

Usage: python benchmarks/robustness.py DATASET... [--count N] [--model DIRECTORY]
"""

import argparse
import io
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy.stats import binomtest

import pdrscan
from pdrscan.datasets.dataset import open_dataset
from pdrscan.imaging.geometry import load_fundus_crop
from pdrscan.imaging.synthetic import out_of_range

CROP_SIZE = 768


def apply_pillow(transform):
    return lambda crop, rng: np.asarray(transform(Image.fromarray(crop.image)).convert("RGB"))


def apply_generator(generate):
    return lambda crop, rng: generate(crop.image, rng)


def convert_color_space(code):
    return lambda crop, rng: cv2.cvtColor(crop.image, code)


def add_fogged_margin(crop, rng):
    border = int(rng.integers(10, 90))
    image = np.pad(crop.image, ((border, border), (border, border), (0, 0)))
    fog = cv2.resize(rng.uniform(8, 45, 3) * rng.uniform(0.7, 1.3, (3, 3, 1)), image.shape[:2])
    fog = (fog + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)
    return np.where(np.pad(crop.fov_mask, border)[..., None] > 0, image, fog)


def crop_tightly(crop, rng):
    left, top = (CROP_SIZE * rng.uniform([0.02, 0.1], [0.1, 0.16])).astype(int)
    return np.ascontiguousarray(crop.image[top:-top, left:-left])


def squash_image(crop, rng):
    size = (CROP_SIZE, int(CROP_SIZE * rng.uniform(0.66, 0.85)))
    return cv2.resize(crop.image, size[:: rng.choice([1, -1])], interpolation=cv2.INTER_AREA)


# Kinds marked * are not generated in training.
UNSUPPORTED_KINDS = {
    "monochrome": apply_generator(out_of_range.convert_to_monochrome),
    "channels swapped": lambda crop, rng: np.ascontiguousarray(crop.image[..., ::-1]),
    "false colours or heat map": apply_generator(out_of_range.apply_false_colors),
    "high-pass filtered": apply_generator(out_of_range.apply_high_pass_filter),
    "montage": lambda crop, rng: out_of_range.tile_images([crop.image, crop.image[::-1]], rng),
    "unlit": lambda crop, rng: (crop.image * 0.02 + (crop.fov_mask[..., None] & 15)).astype("u1"),
    "drawn external eye": lambda crop, rng: out_of_range.draw_external_eye(CROP_SIZE, rng),
    "negative*": apply_pillow(ImageOps.invert),
    "sepia*": apply_pillow(lambda image: ImageOps.colorize(image.convert("L"), "#200", "#fd9")),
    "embossed*": apply_pillow(lambda image: image.filter(ImageFilter.EMBOSS)),
    "HSV as RGB*": convert_color_space(cv2.COLOR_RGB2HSV),
    "Lab as RGB*": convert_color_space(cv2.COLOR_RGB2Lab),
}
SUPPORTED_KINDS = {
    "unaltered": lambda crop, rng: crop.image,
    "fogged margin*": add_fogged_margin,
    "tight crop": crop_tightly,
    "squashed": squash_image,
}


def format_proportion(is_success):
    count, total = sum(is_success), len(is_success)
    low, high = binomtest(count, total).proportion_ci()
    return f"{count} of {total} ({low:.1%} to {high:.1%})"


def select_samples(samples, count):
    return [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:count]]


def screen_copies(samples, transform, model):
    rng = np.random.default_rng(0)
    copies = (transform(load_fundus_crop(sample.path, CROP_SIZE), rng) for sample in samples)
    return list(pdrscan.screen(copies, model))


def resave_image(path):
    """Crop to the field of view, reduce to 512 px and compress as JPEG of quality 92."""
    content = io.BytesIO()
    with Image.open(path) as image:
        field = image.convert("RGB").crop(load_fundus_crop(path, 64).geometry.box)
    field.thumbnail((512, 512), Image.Resampling.LANCZOS)
    field.save(content, "JPEG", quality=92)
    return content.getvalue()


def report_gate(samples, count, model):
    gradable = [sample for sample in samples if sample.is_gradable is not False]
    pdr_samples = select_samples([sample for sample in gradable if sample.has_pdr], count // 3)
    print("| PDR copies | cleared | out of range | most frequent reason |\n|---|---|---|---|")
    for kind, transform in UNSUPPORTED_KINDS.items():
        results = screen_copies(pdr_samples, transform, model)
        cleared = format_proportion([result.flag == "no_pdr_found" for result in results])
        refused = format_proportion([result.p_pdr is None for result in results])
        reason, reason_count = Counter(result.reason for result in results).most_common(1)[0]
        print(f"| {kind} | {cleared} | {refused} | {reason} ({reason_count}) |", flush=True)
    print("\n| gradable copies | in range | accepted as gradable |\n|---|---|---|")
    for kind, transform in SUPPORTED_KINDS.items():
        results = screen_copies(select_samples(gradable, count), transform, model)
        in_range = format_proportion([result.p_pdr is not None for result in results])
        accepted = format_proportion([result.gradable == "yes" for result in results])
        print(f"| {kind} | {in_range} | {accepted} |", flush=True)


def report_resaving(samples, count, model):
    large = [sample for sample in samples if max(Image.open(sample.path).size) >= 1000]
    selected = select_samples(large, count)
    originals = pdrscan.screen([sample.path for sample in selected], model)
    copies = pdrscan.screen((resave_image(sample.path) for sample in selected), model)
    flags = [(original.flag, copy.flag) for original, copy in zip(originals, copies, strict=True)]
    newly_cleared = [
        before != after == "no_pdr_found"
        for sample, (before, after) in zip(selected, flags, strict=True)
        if sample.has_pdr
    ]
    print("\nFlag unchanged by re-saving:", format_proportion([a == b for a, b in flags]))
    print("PDR images cleared only after it:", format_proportion(newly_cleared))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=150, help="gradable images per kind")
    parser.add_argument("--model", help="a model directory")
    parser.add_argument("--split", default="val")
    arguments = parser.parse_args()
    model = pdrscan.Model(arguments.model) if arguments.model else pdrscan.Model()
    for path in arguments.datasets:
        samples = open_dataset(path).get_split(arguments.split)
        samples = [sample for sample in samples if not sample.is_wide_field]
        print(f"\n## {path.name}\n")
        report_gate(samples, arguments.count, model)
        report_resaving(samples, 3 * arguments.count, model)


if __name__ == "__main__":
    main()
