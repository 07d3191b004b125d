"""Creating the record of a row that a version-1 export wrote.

Version 1 stored no readings and no baseline. A row is migrated when its image is next exported,
in that export's transaction; until then it stays as it is.
"""

import base64
import re
from collections.abc import Sequence
from typing import Literal

from pdrscan.core.annotations import UNGRADABLE, MaskOrigin, Reading, ReadingMode, Shape
from pdrscan.core.labels import CATEGORIES, Lesion
from pdrscan.datasets.importers.editor import DatasetEditor, RowState
from pdrscan.datasets.importers.reviews.decisions import (
    DECISION_COLUMNS,
    NV_ABSENT_BY_CLASS,
    VERSION_1_KEY,
    compute_consensus_mask,
    format_label_cells,
)
from pdrscan.datasets.importers.reviews.records import ImageRecord
from pdrscan.datasets.importers.staging import ABSENT_DIGEST, compute_mask_digest
from pdrscan.datasets.labels import MASK_ORIGIN_ENTRY, Sample
from pdrscan.datasets.masks import read_mask
from pdrscan.imaging.io.encoding import encode_png

GRADER_ENTRY = re.compile(rf"(.+?) \(({'|'.join(ReadingMode)})\)(?:; |$)")
# Shapes with these tools give each origin. The pixels are in `ImageRecord.version_1_masks`.
TOOLS_BY_ORIGIN: dict[str, tuple[Literal["model", "brush"], ...]] = {
    MaskOrigin.ACCEPTED: ("model",),
    MaskOrigin.CORRECTED: ("model", "brush"),
    MaskOrigin.DRAWN: ("brush",),
    MaskOrigin.ABSENT: (),
}


def migrate_row(
    editor: DatasetEditor, sample: Sample, record: ImageRecord, history: Sequence[Reading]
) -> ImageRecord:
    """Return `record` with the baseline of a version-1 row, and any readings that only it has.

    Args:
        editor: The data set.
        sample: The row.
        record: The record of the row's image.
        history: The image's readings in the run that is being exported, as the run stores them.
    """
    graders = GRADER_ENTRY.findall(sample.cells.get("graded_by", ""))
    cells = {column: sample.cells.get(column, "") for column in (*DECISION_COLUMNS, "original")}
    if not sample.has_patient_id:
        cells["patient"] = sample.cells.get("patient", "")
    version_1_masks = {}
    if readings := _find_exported_readings(sample, graders, history):
        cells = {"patient": readings[-1].patient, "eye": readings[-1].eye} | cells
    else:  # The row is from another run.
        version_1_masks = _encode_masks(editor, sample)
        readings = _reconstruct_readings(sample, graders, version_1_masks, history[-1])
        record = record.add_readings(readings)
    cells |= format_label_cells(max((reading.category for reading in readings), default=""), None)

    digests = {Lesion.NV.value: ABSENT_DIGEST} if NV_ABSENT_BY_CLASS in cells["masks_by"] else {}
    for lesion in {lesion for lesion, _, _ in MASK_ORIGIN_ENTRY.findall(cells["masks_by"])}:
        mask_readings = [reading for reading in readings if lesion in reading.masks]
        # A version-1 export that was killed could lose the file, so a missing one is no edit.
        if mask_readings and editor.dataset.find_mask_paths(sample, lesion):
            mask = compute_consensus_mask(mask_readings, lesion, version_1_masks)
            digests[lesion] = compute_mask_digest(mask)
        else:
            digests[lesion] = ABSENT_DIGEST
    return ImageRecord(
        readings=record.readings,
        rows=record.rows | {sample.image: RowState(cells=cells, masks=digests)},
        version_1_masks=record.version_1_masks | version_1_masks,
        has_version_1_dispute=record.has_version_1_dispute or not graders,
    )


def _find_exported_readings(
    sample: Sample, graders: Sequence[tuple[str, str]], history: Sequence[Reading]
) -> list[Reading]:
    """Return the readings that the row was written from, or none if `history` lacks them."""
    graded_at = sample.cells.get("graded_at", "")
    latest_readings = {
        (item.grader, str(item.mode)): item for item in history if item.at <= graded_at
    }
    readings = [latest_readings[grader] for grader in graders if grader in latest_readings]
    is_complete = len(readings) == len(graders) and any(item.at == graded_at for item in readings)
    return readings if is_complete else []


def _encode_masks(editor: DatasetEditor, sample: Sample) -> dict[str, str]:
    return {
        lesion: base64.b64encode(encode_png(read_mask(path))).decode()
        for lesion, _, _ in MASK_ORIGIN_ENTRY.findall(sample.cells.get("masks_by", ""))
        if (path := editor.dataset.find_mask_path(sample, lesion))
    }


def _reconstruct_readings(
    sample: Sample,
    graders: Sequence[tuple[str, str]],
    version_1_masks: dict[str, str],
    template: Reading,
) -> list[Reading]:
    """Return one reading per grader, with the row's class. `template` gives the image's size."""
    category = sample.category if sample.category in CATEGORIES else ""
    origins = MASK_ORIGIN_ENTRY.findall(sample.cells.get("masks_by", ""))
    cleared_fields = dict.fromkeys(("path", "sha256", "patient", "eye", "model_sha256"), "")
    return [
        Reading.model_validate(
            {
                "grader": grader,
                "mode": mode,
                "category": UNGRADABLE if sample.is_gradable is False else category,
                "masks": {
                    lesion: [Shape(tool=tool, rings=[[(0, 0)]]) for tool in TOOLS_BY_ORIGIN[origin]]
                    for lesion, origin, author in origins
                    if author == grader
                    and (lesion in version_1_masks or origin == MaskOrigin.ABSENT)
                },
                "at": sample.cells.get("graded_at", ""),
                "key": VERSION_1_KEY,
                "width": template.width,
                "height": template.height,
                **cleared_fields,
            }
        )
        for grader, mode in graders
    ]
