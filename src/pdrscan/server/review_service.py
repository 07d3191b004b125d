"""The workbench's operations on a run, and what each reading mode may see of it."""

import hashlib
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pdrscan.core.annotations import (
    ALLOWED_GRADES,
    UNGRADABLE,
    Annotation,
    Reading,
    ReadingMode,
    find_grader_reading,
    get_latest_readings,
    has_disagreement,
)
from pdrscan.core.errors import PdrscanError
from pdrscan.core.labels import Category, Lesion, get_lesion_display_name
from pdrscan.core.result import Flag, Result
from pdrscan.evaluation.agreement import Agreement, compute_agreements
from pdrscan.server.output_refresher import OutputRefresher
from pdrscan.server.worklist_index import IndexedImage, UnknownImageError, WorklistIndex
from pdrscan.storage.review_database import ReviewDatabase, StaleReadingError
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.workflows.run_session import RunSession

type JsonObject = dict[str, Any]

ANNOTATION_FIELDS = set(Annotation.model_fields)
# The classes that do not contradict each flag.
CATEGORIES_BY_FLAG = {
    Flag.URGENT: (Category.ACTIVE_NV,),
    Flag.REVIEW: (Category.PAST_NV, Category.AMBIGUOUS, Category.ACTIVE_NV),
    Flag.NO_PDR_FOUND: (Category.NO_NV,),
}


class ImageFileError(PdrscanError):
    """A listed image's file is missing, or no longer has the content that was screened."""


class Submission(Annotation):
    """An annotation as the page sends it.

    Attributes:
        key: The worklist row that was open.
        sha256: The image content that the grader saw.
        replaces: The id of the reading that the annotation is based on, if any.
    """

    key: str
    sha256: str
    replaces: int | None = None


class ReviewService:
    """Serves one run to any number of graders, while other processes may add to it.

    In blind mode, no return value contains or is ordered by a result of the model or a reading
    made in another mode or by another grader.
    """

    def __init__(self, session: RunSession):
        self.session = session
        self._reviews = ReviewDatabase(session.directory)
        self._index_lock = threading.Lock()
        self._save_lock = threading.Lock()
        self._index = WorklistIndex.from_snapshot(session.get_snapshot(), previous=None)
        self._refresher = OutputRefresher(session.refresh_outputs)
        # A previous server may have been killed between a save and its refresh.
        self._refresher.request_refresh()

    def close(self) -> None:
        """Finish writing the run's outputs, and close the session."""
        self._refresher.close()
        self.session.close()

    def get_worklist(self, grader: str, mode: ReadingMode, since_revision: str = "") -> JsonObject:
        """Return the worklist.

        Args:
            grader: The grader whose classes the rows show.
            mode: The reading mode.
            since_revision: The `revision` of an earlier return value. If it is still valid, only
                the rows that changed since are returned, and `is_complete` is false.
        """
        index = self._get_index()
        changed_images = index.list_changed_images(since_revision)
        images = list(index.images.values()) if changed_images is None else changed_images
        lesions = [
            {"name": name, "display_name": get_lesion_display_name(name), "colour": colour}
            for name, colour in index.snapshot.record.lesion_colors.items()
        ]
        return {
            "run_name": self.session.directory.resolve().name,
            "lesions": lesions,
            "allowed_grades": ALLOWED_GRADES,
            "revision": index.revision,
            "is_complete": changed_images is None,
            "rows": [_build_row(image, grader, mode) for image in _order_images(images, mode)],
            "is_run_finished": index.snapshot.record.finished,
            "output_error": self._refresher.error_message,
        }

    def get_case(self, key: str, grader: str, mode: ReadingMode) -> JsonObject:
        """Return what `grader` sees in `mode` beside the image with `key`.

        Raises:
            UnknownImageError: If the run does not list `key`.
        """
        index = self._get_index()
        image = index.get_image(key)
        result = image.entry.result
        own_reading = find_grader_reading(image.history, grader, mode)
        own_json = _serialize_reading(own_reading) if own_reading else None
        other_readings = []
        if mode == ReadingMode.ADJUDICATING:
            other_readings = get_latest_readings(image.history)
            if own_json and has_disagreement(image.history):
                # The dispute postdates the adjudication, whose class must be chosen again.
                own_json |= {"category": "", "grade": None}
            else:
                other_readings = [item for item in other_readings if item is not own_reading]
        exams = [
            {
                "date": exam_images[0].entry.result.date,
                "images": [
                    _build_row(exam_image, grader, mode) | _get_geometry(exam_image.entry.result)
                    for exam_image in _order_images(exam_images, mode)
                ],
            }
            for exam_images in index.get_exams(image)
        ]
        return _get_geometry(result) | {
            "sha256": image.entry.sha256,
            "result": None if mode == ReadingMode.BLIND else result.as_dict(),
            "is_result_unverified": image.entry.is_unverified and mode != ReadingMode.BLIND,
            "suggested_category": suggest_category(result) if mode == ReadingMode.ASSISTED else "",
            "own_reading": own_json,
            "other_readings": [_serialize_reading(reading) for reading in other_readings],
            "exams": exams,
        }

    def read_image_file(self, sha256: str) -> bytes:
        """Return the content of a listed file whose SHA-256 is `sha256`.

        Raises:
            UnknownImageError: If the run lists no such image.
            ImageFileError: If every such file is missing or has changed since it was screened.
        """
        for image in self._find_images(sha256):
            path = Path(image.entry.path)
            try:
                content = path.read_bytes()
            except FileNotFoundError:
                message = (
                    f"{path} is missing. Restore it, or screen its new location into this run."
                )
            except OSError as error:
                message = f"{path} cannot be read: {error.strerror}."
            else:
                if hashlib.sha256(content).hexdigest() == sha256:
                    return content
                message = f"{path} has changed since it was screened. Screen it again."
        raise ImageFileError(message)

    def save_reading(self, submission: Submission) -> int | None:
        """Append a reading. Repeating a submission whose response was lost appends nothing.

        Returns:
            The id of the grader's current reading; None after a withdrawal.

        Raises:
            UnknownImageError: If the run lists no image with `submission.sha256`.
            StaleReadingError: If `submission.replaces` is not the grader's current reading.
        """
        entries = [image.entry for image in self._find_images(submission.sha256)]
        entry = next((entry for entry in entries if entry.key == submission.key), entries[0])
        with self._save_lock:
            history = self._reviews.get_history(submission.sha256)
            current = find_grader_reading(history, submission.grader, submission.mode)
            current_id = current.id if current else None
            if current_id != submission.replaces:
                if _has_same_content(submission, current):
                    return current_id
                action = f"saved at {current.at}" if current else "withdrawn"
                raise StaleReadingError(f"Another version was {action} in another tab or browser")
            reading_id = self._reviews.add_reading(_create_reading(submission, entry), current_id)
        self._refresher.request_refresh()
        return None if submission.is_withdrawal else reading_id

    def add_upload(self, content: bytes, file_name: str) -> JsonObject:
        """Screen a dropped file into the run, unless the run lists its content already.

        Returns:
            The image's `key`, and `is_duplicate`.

        Raises:
            ImageReadError: If `content` is not a decodable image.
        """
        listed_images = self._get_index().images
        entry = self.session.add_upload(content, file_name)
        self._refresher.request_refresh()
        return {"key": entry.key, "is_duplicate": entry.key in listed_images}

    def remove_upload(self, key: str) -> None:
        """Remove a dropped image and its file from the run. Its readings stay.

        Raises:
            UnknownImageError: If `key` is not that of a dropped image.
        """
        if self._get_index().get_image(key).entry.origin != Origin.UPLOAD:
            raise UnknownImageError("Only a dropped image can be removed")
        self.session.remove_upload(key)
        self._refresher.request_refresh()

    def compute_agreements(self) -> list[Agreement]:
        """Compute the agreement between the graders of this run."""
        return compute_agreements(self._reviews.get_histories().values())

    def _get_index(self) -> WorklistIndex:
        with self._index_lock:
            snapshot = self.session.get_snapshot()
            if snapshot is not self._index.snapshot:
                self._index = WorklistIndex.from_snapshot(snapshot, previous=self._index)
            return self._index

    def _find_images(self, sha256: str) -> list[IndexedImage]:
        if images := self._get_index().find_images_by_content(sha256):
            return images
        raise UnknownImageError("This image is no longer in the run")


def suggest_category(result: Result) -> str:
    """Return the class that one key press may confirm.

    Returns:
        The model's most probable class, or "" if that contradicts the flag or an NV outline.
    """
    if result.flag == Flag.UNGRADABLE:
        return UNGRADABLE
    implies_no_nv = result.category in (Category.NO_NV, Category.PAST_NV)
    if implies_no_nv and result.outlines.get(Lesion.NV):
        return ""
    return result.category if result.category in CATEGORIES_BY_FLAG.get(result.flag, ()) else ""


def _order_images(images: list[IndexedImage], mode: ReadingMode) -> list[IndexedImage]:
    if mode == ReadingMode.BLIND:
        return sorted(images, key=lambda image: image.entry.sha256)
    return images


def _build_row(image: IndexedImage, grader: str, mode: ReadingMode) -> JsonObject:
    entry, result, history = image.entry, image.entry.result, image.history
    own_category, has_other_readings, is_disputed = "", False, False
    if history:
        own_reading = find_grader_reading(history, grader, mode)
        is_disputed = has_disagreement(history)
        if own_reading and not (is_disputed and mode == ReadingMode.ADJUDICATING):
            own_category = own_reading.category
        has_other_readings = any(
            reading.category and reading.grader.casefold() != grader.casefold()
            for reading in get_latest_readings(history)
        )
    row = {
        "key": entry.key,
        "sha256": entry.sha256,
        "image": result.image,
        "patient": result.patient,
        "eye": result.eye,
        "date": result.date,
        "is_upload": entry.origin == Origin.UPLOAD,
        "own_category": own_category,
        "has_other_readings": has_other_readings,
    }
    if mode == ReadingMode.BLIND:
        return row
    return row | {
        "flag": result.flag,
        "p_pdr": result.p_pdr,
        "is_referable": result.is_referable,
        "is_disputed": is_disputed,
    }


def _get_geometry(result: Result) -> JsonObject:
    return {"width": result.width, "height": result.height, "field_box": result.field_box}


def _serialize_reading(reading: Reading) -> JsonObject:
    return reading.model_dump(include={"id", "at", *ANNOTATION_FIELDS})


def _has_same_content(submission: Submission, reading: Reading | None) -> bool:
    if reading is None:
        return submission.is_withdrawal
    content_fields = ANNOTATION_FIELDS - {"grader", "mode"}
    return all(getattr(submission, name) == getattr(reading, name) for name in content_fields)


def _create_reading(submission: Submission, entry: RunEntry) -> Reading:
    result = entry.result
    reading = Reading(
        **submission.model_dump(include=ANNOTATION_FIELDS),
        at=datetime.now(UTC).isoformat(timespec="seconds"),
        key=entry.key,
        path="",
        sha256=entry.sha256,
        width=result.width or 0,
        height=result.height or 0,
        patient=result.patient.encode(errors="backslashreplace").decode(),
        eye=result.eye,
        model_sha256=entry.model_sha256,
    )
    # Set without validation, because pydantic rejects a path that is not valid Unicode.
    return reading.model_copy(update={"path": entry.path})
