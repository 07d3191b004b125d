"""A first run that needs no data: a camera export and a patient list made from one photograph."""

import io
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import RgbImage
from pdrscan.imaging.geometry import resize_square
from pdrscan.imaging.io.encoding import encode_png
from pdrscan.imaging.sample_image import load_sample_image
from pdrscan.imaging.synthetic.degradations import blend_with_color, blur_image
from pdrscan.imaging.synthetic.new_vessels import add_new_vessels
from pdrscan.utils.filesystem import PathLike, write_bytes
from pdrscan.utils.ownership import claim_outputs
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.workflows.screen_run import RunSummary, screen_to_folder

IMAGE_SIZE = 768
# x, y and radius of each synthetic lesion: at the disc, the arcades and the temporal retina.
SYNTHETIC_LESIONS = ((150, 300, 80), (400, 165, 70), (430, 590, 80), (580, 500, 70))
HEALTHY, NEW_VESSELS, BLURRED = "healthy", "synthetic_new_vessels", "synthetic_blur"

EXPORT_DIRECTORY = "camera-export"
EXPORT_PATTERN = "{patient}/{date}/cap_{eye}_*"
# The path below the export directory without the suffix, the variant, and a rotation in degrees.
# The rotations make the files distinct, since readings are stored by image content.
EXPORT_IMAGES = (
    ("0071/2026-01-12/cap_OD_1", HEALTHY, 2),
    ("0071/2026-01-12/cap_OS_1", HEALTHY, 6),
    ("0071/2027-01-04/cap_OD_1", HEALTHY, -2),
    ("0071/2027-01-04/cap_OS_1", NEW_VESSELS, 0),
    ("0072/2027-01-04/cap_OD_1", HEALTHY, 0),
    ("0072/2027-01-04/cap_OS_1", HEALTHY, -4),
    ("0073/2027-01-05/cap_OD_1", BLURRED, 0),
    ("0073/2027-01-05/cap_OS_1", HEALTHY, 3),
)
PATIENT_LIST_FILE = "patient-list.xlsx"
PATIENT_LIST_ROWS = (
    ("Patient ID", "Name", "Phone"),
    ("0071", "Ana Example", "555-0171"),
    ("0072", "Ben Sample", "555-0172"),
    ("0073", "Chen Demo", "555-0173"),
    ("0074", "Dara Specimen", "555-0174"),
)


def create_demo_images() -> dict[str, RgbImage]:
    """Return the sample image as it is, with synthetic new vessels, and blurred."""
    healthy = resize_square(load_sample_image(), IMAGE_SIZE)
    diseased, rng = healthy, np.random.default_rng(12)
    for x, y, radius in SYNTHETIC_LESIONS:
        diseased, _ = add_new_vessels(diseased, (x, y), radius, rng)
    blurred = blend_with_color(blur_image(healthy, 9), np.zeros(3), 0.45)
    return {HEALTHY: healthy, NEW_VESSELS: diseased, BLURRED: blurred}


def run_demo(out: PathLike = "demo", progress: ProgressReporter = disable_progress) -> RunSummary:
    """Write a camera export and a patient list of fictitious patients, and screen them.

    Args:
        out: The run directory, which also receives the inputs.
        progress: Reports the screening progress.

    Raises:
        PdrscanError: `out` holds other files with the names of the inputs.
    """
    run_directory = Path(out)
    contents = _encode_export_images() | {PATIENT_LIST_FILE: _encode_patient_list()}
    with claim_outputs(run_directory, "demo", contents):
        for name, content in contents.items():
            write_bytes(run_directory / name, content)
    return screen_to_folder(
        run_directory / EXPORT_DIRECTORY,
        run_directory,
        pattern=EXPORT_PATTERN,
        manifest=run_directory / PATIENT_LIST_FILE,
        masks=True,
        progress=progress,
    )


def _encode_export_images() -> dict[str, bytes]:
    variants = create_demo_images()
    contents = {}
    for stem, variant, degrees in EXPORT_IMAGES:
        rotation = cv2.getRotationMatrix2D((IMAGE_SIZE / 2, IMAGE_SIZE / 2), degrees, 1)
        image = cv2.warpAffine(
            variants[variant], rotation, (IMAGE_SIZE, IMAGE_SIZE), flags=cv2.INTER_CUBIC
        )
        if "_OD_" in stem:  # The sample image shows a left eye.
            image = cv2.flip(image, 1)
        contents[f"{EXPORT_DIRECTORY}/{stem}.png"] = encode_png(cast(RgbImage, image))
    return contents


def _encode_patient_list() -> bytes:
    from openpyxl import Workbook

    workbook, buffer = Workbook(), io.BytesIO()
    for row in PATIENT_LIST_ROWS:
        workbook.worksheets[0].append(row)
    workbook.save(buffer)
    return buffer.getvalue()
