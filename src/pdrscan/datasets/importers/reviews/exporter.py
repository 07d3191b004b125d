"""Merging a run's readings into a data set."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pdrscan.core.annotations import get_latest_readings
from pdrscan.core.errors import DatasetError
from pdrscan.datasets.importers.editor import DatasetEditor, RowState
from pdrscan.datasets.importers.importer import ImportSummary, add_items, stage_items
from pdrscan.datasets.importers.item import ImportItem
from pdrscan.datasets.importers.reviews.decisions import derive_labels
from pdrscan.datasets.importers.reviews.migration import migrate_row
from pdrscan.datasets.importers.reviews.records import (
    RECORDS_FILE,
    ExportRecords,
    ImageRecord,
    read_export_records,
)
from pdrscan.datasets.importers.reviews.run_images import (
    SOURCE_NAME,
    ReviewedImage,
    deidentify_image,
)
from pdrscan.datasets.importers.staging import stage_masks
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.transaction import open_transaction
from pdrscan.referrals.deidentification import Deidentifier
from pdrscan.utils.hashing import try_compute_sha256
from pdrscan.utils.progress import ProgressReporter

logger = logging.getLogger(__name__)

SPLIT_FRACTIONS = (0.6, 0.2, 0.2)  # A site has few images, and calibrates on val.


def export_reviews(
    images: Sequence[ReviewedImage],
    output_directory: Path,
    deidentifier: Deidentifier | None,
    progress: ProgressReporter,
) -> ImportSummary:
    """Add or update one row per image content, as one transaction.

    Args:
        images: A run's reviewed images.
        output_directory: The data set to create or add to.
        deidentifier: Removes identifiers from what is added; None keeps them.
        progress: Reports the images read.

    Raises:
        DatasetError: The data set's earlier exports differ in de-identification, its table is
            invalid, or no image can be exported.
    """
    key_id = deidentifier.get_image_pseudonym("") if deidentifier else ""
    if deidentifier:
        images = [deidentify_image(image, deidentifier) for image in images]
    with open_transaction(output_directory) as transaction:
        export = _ReviewExport(DatasetEditor(transaction), key_id)
        for image in images:
            export.merge_image(image)
        return export.finish(progress)


class _ReviewExport:
    """The state of one export."""

    def __init__(self, editor: DatasetEditor, key_id: str):
        self.editor = editor
        self.key_id = key_id
        self.summary = ImportSummary()
        self.records_path = editor.root / RECORDS_FILE
        self.records_sha256 = try_compute_sha256(str(self.records_path))
        stored_records = read_export_records(self.records_path)
        self._check_key(stored_records)
        self.records = dict(stored_records.images) if stored_records else {}
        self.new_items: list[tuple[str, ImportItem]] = []  # with their content ids
        self.samples_by_image = defaultdict(list)
        for sample in editor.samples:
            self.samples_by_image[sample.image].append(sample)

    def merge_image(self, image: ReviewedImage) -> None:
        """Update the image's rows, or queue it as a new row."""
        old_record = record = self.records.get(image.content_id, ImageRecord())
        samples = self._find_samples(image, record)
        for sample in samples:
            if sample.source == SOURCE_NAME and sample.image not in record.rows:
                record = migrate_row(self.editor, sample, record, image.history)
        record = record.add_readings(image.readings)
        if not samples and not get_latest_readings(record.readings):
            return  # Every reading is withdrawn.
        if not samples and record.rows and record == old_record and self.editor.samples:
            return  # The user deleted the row, and nobody has read the image since.
        self.records[image.content_id] = record
        if record.is_disputed:
            logger.warning(
                "%s: the graders disagree, so it has no label until it is adjudicated",
                image.item.path,
            )
        decision_cells, masks = derive_labels(record)
        item = replace(image.item, cells=image.item.cells | decision_cells, masks=masks)
        if samples:
            self._update_rows(image.content_id, item, samples)
        elif image.is_available:
            item.cells["source"] = SOURCE_NAME
            self.new_items.append((image.content_id, item))
        else:
            logger.warning("%s: missing, or changed since it was read: left out", item.path)

    def finish(self, progress: ProgressReporter) -> ImportSummary:
        """Add the new rows, and stage the table and the records."""
        content_ids = {id(item): content_id for content_id, item in self.new_items}
        items = [item for _, item in self.new_items]
        staged_items = stage_items(self.editor, items, self.summary, progress)
        if not staged_items and not self.editor.samples:
            raise DatasetError("; ".join(["no image can be exported", *self.summary.errors[:1]]))
        states = add_items(
            self.editor, staged_items, progress, SPLIT_FRACTIONS, clear_conflicting_labels=False
        )
        for staged, state in zip(staged_items, states, strict=True):
            self._set_rows(content_ids[id(staged.item)], {state.cells["image"]: state})
        self.summary.added_count = len(states)
        records = ExportRecords(key_id=self.key_id, images=self.records)
        transaction = self.editor.transaction
        content = json.dumps(records.model_dump(), separators=(",", ":")).encode()
        transaction.put(self.records_path, transaction.stage(content), self.records_sha256)
        self.editor.write_table()
        return self.summary

    def _find_samples(self, image: ReviewedImage, record: ImageRecord) -> list[Sample]:
        samples = [sample for name in record.rows for sample in self.samples_by_image.get(name, ())]
        if samples or self.key_id:
            return samples
        size = image.item.path.stat().st_size if image.is_available else None
        return self.editor.find_samples(image.content_id, size)

    def _update_rows(self, content_id: str, item: ImportItem, samples: Sequence[Sample]) -> None:
        masks = stage_masks(self.editor.transaction, item.masks, item.path, size=None)
        baselines = self.records[content_id].rows
        states = {
            sample.image: self.editor.update_row(
                sample, item.cells, masks, baselines.get(sample.image, RowState())
            )
            for sample in samples
        }
        self._set_rows(content_id, states)
        self.summary.existing_count += 1

    def _set_rows(self, content_id: str, states: dict[str, RowState]) -> None:
        self.records[content_id] = self.records[content_id].model_copy(update={"rows": states})

    def _check_key(self, stored_records: ExportRecords | None) -> None:
        """Refuse to mix identified rows, and pseudonyms of different keys."""
        if stored_records:
            stored_key_id = stored_records.key_id
        elif any(sample.cells.get("original") for sample in self.editor.samples):
            stored_key_id = ""
        else:
            return
        if stored_key_id == self.key_id:
            return
        if not stored_key_id:
            cause = "has readings with identifiers; export with --deidentify to another directory"
        elif not self.key_id:
            cause = "is de-identified; add to it with --deidentify"
        else:
            cause = "was de-identified with another key; name that key with --key"
        raise DatasetError(f"{self.editor.root}: {cause}")
