"""`reviews.json`: the readings behind each exported row, and what the export wrote for it.

With them, readings from several runs form one decision, and a user's edits are recognized.
"""

import heapq
from collections.abc import Sequence
from pathlib import Path

from pdrscan.core.annotations import Reading, ReadingMode, has_disagreement
from pdrscan.core.errors import DatasetError
from pdrscan.core.schema import FrozenModel, read_versioned_json
from pdrscan.datasets.importers.editor import RowState

RECORDS_FILE = "reviews.json"
FORMAT_VERSION = 2  # A version-1 export has no such file.


class ImageRecord(FrozenModel):
    """The export history of one image content.

    Attributes:
        readings: From every exported run, oldest first.
        rows: What was last written, by `image` cell.
        version_1_masks: Base64 PNG files by lesion: the masks of the readings that were
            reconstructed from a version-1 row.
        has_version_1_dispute: Whether a version-1 row was in dispute. It names no readings.
    """

    readings: list[Reading] = []
    rows: dict[str, RowState] = {}
    version_1_masks: dict[str, str] = {}
    has_version_1_dispute: bool = False

    def add_readings(self, readings: Sequence[Reading]) -> ImageRecord:
        """Return the record with those of one run's `readings` that it does not have yet."""
        new_readings = [reading for reading in readings if reading not in self.readings]
        merged = heapq.merge(self.readings, new_readings, key=lambda reading: reading.at)
        return self.model_copy(update={"readings": list(merged)})

    @property
    def is_disputed(self) -> bool:
        """Whether the readings disagree, or do not account for a version-1 dispute."""
        if has_disagreement(self.readings):
            return True
        return self.has_version_1_dispute and not any(
            (reading.mode == ReadingMode.ADJUDICATING and reading.category)
            or has_disagreement(self.readings[: index + 1])
            for index, reading in enumerate(self.readings)
        )


class ExportRecords(FrozenModel):
    """The content of `reviews.json`.

    Attributes:
        key_id: Identifies the de-identification key; "" if the rows have identifiers.
        images: By the image's SHA-256, or by its pseudonym.
    """

    format_version: int = FORMAT_VERSION
    key_id: str
    images: dict[str, ImageRecord] = {}


def read_export_records(path: Path) -> ExportRecords | None:
    """Return the content of `path`, or None if there is no such file.

    Raises:
        DatasetError: The file is damaged, is not pdrscan's, or is from a newer release.
    """
    if not path.exists():
        return None
    try:
        return ExportRecords.model_validate(read_versioned_json(path, FORMAT_VERSION, DatasetError))
    except (ValueError, KeyError, TypeError) as error:
        raise DatasetError(f"{path}: damaged, or not written by pdrscan") from error
