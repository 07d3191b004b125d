"""The cells and masks that an image's readings support: only what a grader chose or drew."""

import base64
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import cast

import cv2
import numpy as np

from pdrscan.core.annotations import (
    PDR_GRADE,
    UNGRADABLE,
    Decision,
    MaskOrigin,
    Reading,
    get_authoritative_masks,
    get_authoritative_readings,
    get_latest_readings,
    get_mask_origin,
    get_standing_decision,
)
from pdrscan.core.arrays import MaskImage
from pdrscan.core.labels import PDR_CATEGORIES, Category, Lesion, format_yes_no
from pdrscan.datasets.importers.editor import LABEL_COLUMNS
from pdrscan.datasets.importers.item import LesionMasks
from pdrscan.datasets.importers.reviews.records import ImageRecord
from pdrscan.datasets.lesion_names import normalize_lesion_name
from pdrscan.datasets.masks import IGNORE_VALUE, LESION_VALUE
from pdrscan.datasets.rasterization import rasterize_shapes

DECISION_COLUMNS = (*LABEL_COLUMNS, "label_by", "graded_by", "graded_at", "masks_by")
NV_ABSENT_BY_CLASS = f"{Lesion.NV}: absent by the class"
VERSION_1_KEY = "version 1"  # the `key` of a reading that was reconstructed from a version-1 row


def derive_labels(record: ImageRecord) -> tuple[dict[str, str], LesionMasks]:
    """Return the cells of `DECISION_COLUMNS` and the known lesions. A dispute gives none."""
    cells = dict.fromkeys(DECISION_COLUMNS, "")
    readings = list(map(_remove_empty_edits, record.readings))
    authoritative_readings = get_authoritative_readings(readings)
    if record.is_disputed or not authoritative_readings:
        return cells, {}
    if decision := get_standing_decision(readings):
        cells |= format_label_cells(decision.category, _get_chosen_grade(decision, readings))
    masks: LesionMasks = {}
    origins = []
    for name, mask_readings in get_authoritative_masks(readings).items():
        lesion = normalize_lesion_name(name)
        load_mask = partial(compute_consensus_mask, mask_readings, name, record.version_1_masks)
        masks.setdefault(lesion, []).append(load_mask)
        origins += [
            f"{lesion}: {_get_effective_origin(reading, name)} by {reading.grader}"
            for reading in mask_readings
        ]
    # Past NV says nothing of the kind: regressed vessels can still be visible.
    if cells["category"] == Category.NO_NV and Lesion.NV not in masks:
        masks[Lesion.NV] = []
        origins.append(NV_ABSENT_BY_CLASS)
    cells |= {
        "label_by": "graders",
        "graded_by": "; ".join(f"{item.grader} ({item.mode})" for item in authoritative_readings),
        "graded_at": max(reading.at for reading in authoritative_readings),
        "masks_by": "; ".join(origins),
    }
    return cells, masks


def format_label_cells(category: str, grade: int | None) -> dict[str, str]:
    """Return the cells of `LABEL_COLUMNS` for a workbench class and ICDR grade."""
    cells = dict.fromkeys(LABEL_COLUMNS, "")
    if category == UNGRADABLE:
        return cells | {"gradable": "no"}
    if not category and grade is None:
        return cells
    has_pdr = category in PDR_CATEGORIES or grade == PDR_GRADE
    return {
        "grade": "" if grade is None else str(grade),
        "pdr": format_yes_no(has_pdr),
        # In a label table `ambiguous` means no PDR, which grade 4 overrules.
        "category": "" if has_pdr and category not in PDR_CATEGORIES else category,
        "gradable": "yes",
    }


def compute_consensus_mask(
    readings: Sequence[Reading], lesion: str, version_1_masks: Mapping[str, str]
) -> MaskImage:
    """Return the pixels that all `readings` marked. Those that only some marked are ignored."""
    masks = []
    for reading in readings:
        if reading.key == VERSION_1_KEY and lesion in version_1_masks:
            content = np.frombuffer(base64.b64decode(version_1_masks[lesion]), np.uint8)
            masks.append(cast(MaskImage, cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)))
        else:
            masks.append(rasterize_shapes(reading.masks[lesion], reading.width, reading.height))
    is_unanimous = reduce(np.minimum, masks) == LESION_VALUE
    union = reduce(np.maximum, masks)
    return np.where(is_unanimous, union, np.minimum(union, IGNORE_VALUE))


def _get_chosen_grade(decision: Decision, readings: Sequence[Reading]) -> int | None:
    """Return the decision's grade, unless it is merely implied by the class."""
    is_chosen = any(reading.grade == decision.grade for reading in get_latest_readings(readings))
    return decision.grade if is_chosen else None


def _remove_empty_edits(reading: Reading) -> Reading:
    """Drop each mask of nothing but eraser strokes, which does not assert an absence."""
    masks = {
        lesion: shapes
        for lesion, shapes in reading.masks.items()
        if {shape.tool for shape in shapes} != {"eraser"}
    }
    return reading.model_copy(update={"masks": masks})


def _get_effective_origin(reading: Reading, lesion: str) -> MaskOrigin:
    """Return the mask's origin, where edits that change no pixel are no correction."""
    shapes = reading.masks[lesion]
    origin = get_mask_origin(shapes)
    if origin != MaskOrigin.CORRECTED or reading.key == VERSION_1_KEY:
        return origin
    model_shapes = [shape for shape in shapes if shape.tool == "model"]
    mask = rasterize_shapes(shapes, reading.width, reading.height)
    model_mask = rasterize_shapes(model_shapes, reading.width, reading.height)
    return MaskOrigin.ACCEPTED if np.array_equal(mask, model_mask) else origin
