"""The images of a run that have readings, with or without their identifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pdrscan.core.annotations import Reading
from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import ImageType
from pdrscan.core.result import Result
from pdrscan.datasets.importers.item import ImportItem
from pdrscan.referrals.deidentification import Deidentifier, redact_image
from pdrscan.screening.input_gate import UNSUPPORTED_TYPE_DESCRIPTIONS
from pdrscan.storage.image_locator import find_images
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.storage.run_database import open_run_database
from pdrscan.storage.run_entry import RunEntry

SOURCE_NAME = "reviews"
UNEXPORTED_READING_FIELDS = ("comment", "key", "path", "sha256", "patient", "eye")


@dataclass(frozen=True, kw_only=True)
class ReviewedImage:
    """One image content with its readings.

    Attributes:
        content_id: The SHA-256, or its pseudonym.
        item: The file and the cells that do not depend on the readings.
        is_available: Whether `item.path` still has the content that was read.
        history: The readings as the run stores them.
        readings: The readings as the data set stores them.
    """

    content_id: str
    item: ImportItem
    is_available: bool
    history: Sequence[Reading]
    readings: Sequence[Reading]


def list_reviewed_images(run_directory: Path, results: Mapping[str, Result]) -> list[ReviewedImage]:
    """Return every image content that has a reading, in the order of their first readings.

    Args:
        run_directory: The run.
        results: By SHA-256, the listed images' results with their current patient, eye and date.
    """
    histories = ReviewDatabase(run_directory).get_histories()
    stored_paths = {sha256: history[-1].path for sha256, history in histories.items()}
    paths = find_images(run_directory, stored_paths)
    with open_run_database(run_directory) as database:
        entries = {sha256: database.find_entries_by_sha256(sha256) for sha256 in histories}
    images = []
    for sha256, history in histories.items():
        path = paths.get(sha256) or Path(stored_paths[sha256])
        identity = results.get(sha256) or history[-1]
        cells = {"patient": identity.patient, "eye": identity.eye, "original": path.name}
        if sha256 in results:
            cells["date"] = results[sha256].date
        if any(map(_is_wide_field, entries[sha256])):
            cells["field"] = ImageType.WIDE_FIELD
        cleared_fields = dict.fromkeys(UNEXPORTED_READING_FIELDS, "")
        images.append(
            ReviewedImage(
                content_id=sha256,
                item=ImportItem(path=path, name=f"{SOURCE_NAME}/{history[0].key}", cells=cells),
                is_available=sha256 in paths,
                history=history,
                readings=[reading.model_copy(update=cleared_fields) for reading in history],
            )
        )
    return images


def deidentify_image(image: ReviewedImage, deidentifier: Deidentifier) -> ReviewedImage:
    """Return `image` with pseudonyms and shifted dates, and a loader of its redacted pixels."""
    pseudonym = deidentifier.get_image_pseudonym(image.content_id)
    cells = {name: cell for name, cell in image.item.cells.items() if name != "original"}
    if "date" in cells:
        cells["date"] = deidentifier.shift_date(cells["date"], cells["patient"] or pseudonym)
    cells["patient"] = deidentifier.get_patient_pseudonym(cells["patient"])
    readings = []
    for reading in image.readings:
        # Shifted by the image, so that the order survives a correction of the patient id.
        date, separator, time = reading.at.partition("T")
        shifted_at = deidentifier.shift_date(date, pseudonym) + separator + time
        grader = deidentifier.get_grader_pseudonym(reading.grader)
        readings.append(reading.model_copy(update={"grader": grader, "at": shifted_at}))
    item = ImportItem(
        path=image.item.path,
        name=f"{SOURCE_NAME}/{pseudonym}",
        cells=cells,
        load_content=partial(_load_redacted_image, image.item.path),
        suffix=".png",
    )
    return replace(image, content_id=pseudonym, item=item, history=readings, readings=readings)


def _is_wide_field(entry: RunEntry) -> bool:
    description = UNSUPPORTED_TYPE_DESCRIPTIONS[ImageType.WIDE_FIELD]
    return entry.metadata.image_type == ImageType.WIDE_FIELD or description in entry.result.reason


def _load_redacted_image(path: Path) -> bytes:
    if (content := redact_image(path)) is None:
        raise DatasetError(f"{path}: cannot be de-identified, as it has no round field of view")
    return content
