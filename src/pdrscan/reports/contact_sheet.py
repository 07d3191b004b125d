"""The page of a data check: counts, problems, and examples of each class and mask."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from pdrscan.core.labels import SPLITS
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.masks import LESION_VALUE, load_target_mask
from pdrscan.datasets.validation import MASK_GROUP_PREFIX, SampleValidation, ValidationReport
from pdrscan.imaging.geometry import load_fundus_crop
from pdrscan.imaging.io.encoding import encode_jpeg
from pdrscan.reports.html import encode_data_url, write_page
from pdrscan.reports.overlays import create_thumbnail, draw_outlines

EXAMPLES_PER_GROUP = 6
THUMBNAIL_SIZE = 256
TITLE_ELEMENT = "<title>Data check · pdrscan</title>".encode()
MAX_TITLE_OFFSET = 4096


def write_contact_sheet(path: Path, report: ValidationReport) -> None:
    """Write `report` to `path` as a self-contained HTML page."""
    validations_by_group = defaultdict(list)
    for validation in report.sample_validations:
        if not validation.errors:
            for group in validation.list_groups():
                validations_by_group[group].append(validation)
    examples = {}
    for group in report.counts:
        if validations := validations_by_group.get(group):
            stride = len(validations) // (EXAMPLES_PER_GROUP + 1) + 1
            examples[group] = [
                (validation.sample.image, _render_thumbnail(report.dataset, validation, group))
                for validation in validations[::stride][:EXAMPLES_PER_GROUP]
            ]
    write_page(path, "contact_sheet.html", report=report, splits=SPLITS, examples=examples)


def is_contact_sheet(path: Path) -> bool:
    """Return whether `path` is a page that `write_contact_sheet` wrote, in any release."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return TITLE_ELEMENT in file.read(MAX_TITLE_OFFSET)


def _render_thumbnail(dataset: Dataset, validation: SampleValidation, group: str) -> str:
    """Return a data URL of the image, with the outline of the group's lesion if it has one."""
    crop = load_fundus_crop(validation.sample.path, THUMBNAIL_SIZE)
    thumbnail = create_thumbnail(crop, THUMBNAIL_SIZE)
    if group.startswith(MASK_GROUP_PREFIX):
        lesion = group.removeprefix(MASK_GROUP_PREFIX)
        is_lesion = load_target_mask(dataset, validation.sample, lesion, crop) == LESION_VALUE
        thumbnail = draw_outlines(thumbnail, {lesion: is_lesion.view(np.uint8)}, [lesion])
    return encode_data_url(encode_jpeg(thumbnail), "image/jpeg")
