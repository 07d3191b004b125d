"""Whole screening runs beside two peers.

Usage: python benchmarks/speed.py [--peers-only] [JPEG_DIRECTORY]
"""

import argparse
import sys
import tempfile
from itertools import count
from pathlib import Path

from measuring import (
    PDRSCAN_COMMAND,
    create_symlinks,
    find_source_images,
    measure_command,
    save_dicom,
)
from PIL import Image

PEERS_SCRIPT = Path(__file__).parent / "peers.py"
PYTHON_API_SCRIPT = "import sys, pdrscan; sum(1 for _ in pdrscan.screen(sys.argv[1]))"
COMPARISON_IMAGE_COUNT, VARIANT_IMAGE_COUNT = 200, 100
CONVERTED_IMAGE_COUNT = 4


def save_small_jpeg(image, path):
    image.thumbnail((512, 512))
    image.save(path)


CONVERTERS = {
    "512 px JPEG": ("small.jpg", save_small_jpeg),
    "PNG": ("large.png", lambda image, path: image.save(path, compress_level=3)),
    "DICOM, JPEG": ("jpeg.dcm", lambda image, path: save_dicom(image, path, "jpeg")),
    "DICOM, raw": ("raw.dcm", save_dicom),
}


def convert_images(jpeg_paths, directory, file_name, save):
    converted_paths = []
    for index, jpeg_path in enumerate(jpeg_paths[:CONVERTED_IMAGE_COUNT]):
        converted_paths.append(directory / f"{index}-{file_name}")
        save(Image.open(jpeg_path), converted_paths[-1])
    return converted_paths


def build_screen_command(*options):
    return lambda inputs, output: [*PDRSCAN_COMMAND, "screen", inputs, "--out", output, *options]


def build_peer_command(peer):
    return lambda inputs, output: [sys.executable, PEERS_SCRIPT, peer, inputs, output]


def build_python_api_command(inputs, output):
    return [sys.executable, "-c", PYTHON_API_SCRIPT, inputs]


def main(temporary_directory, jpeg_directory, is_peers_only):
    jpeg_paths = find_source_images(jpeg_directory, temporary_directory)
    directories = (temporary_directory / str(index) for index in count())

    def measure_rate(title, paths, image_count, build_command):
        inputs = create_symlinks(paths, image_count, next(directories))
        measurement = measure_command(*build_command(inputs, next(directories)))
        rate = image_count / measurement.seconds
        figures = f"{measurement.seconds:.2f} | {rate:.1f} | {measurement.megabytes:.0f}"
        print(f"| {title} | {image_count} | {figures} |", flush=True)
        return rate

    print("| run | images | seconds | per second | peak MB |\n|---|---|---|---|---|")
    screen = build_screen_command()
    rate = measure_rate("`pdrscan screen`, JPEG", jpeg_paths, COMPARISON_IMAGE_COUNT, screen)
    for peer in ("paper", "efficientnet"):
        command = build_peer_command(peer)
        peer_rate = measure_rate(f"peer: {peer}", jpeg_paths, COMPARISON_IMAGE_COUNT, command)
        print(f"| speed-up over {peer} | | | {rate / peer_rate:.1f} | |", flush=True)
    if is_peers_only:
        return
    measure_rate("one image", jpeg_paths, 1, screen)
    measure_rate("`pdrscan.screen()`", jpeg_paths, VARIANT_IMAGE_COUNT, build_python_api_command)
    measure_rate("`--masks`", jpeg_paths, VARIANT_IMAGE_COUNT, build_screen_command("--masks"))
    for title, (file_name, save) in CONVERTERS.items():
        paths = convert_images(jpeg_paths, temporary_directory, file_name, save)
        measure_rate(title, paths, VARIANT_IMAGE_COUNT, screen)
    print(f"\n--help: {measure_command(*PDRSCAN_COMMAND, '--help').seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jpeg_directory", nargs="?")
    parser.add_argument("--peers-only", action="store_true", help="omit the other input formats")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), arguments.jpeg_directory, arguments.peers_only)
