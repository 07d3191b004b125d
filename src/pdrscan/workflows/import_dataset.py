"""Importing a public data set, annotation files or a run's readings into a data set."""

from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.core.result import Result
from pdrscan.core.run_layout import REVIEW_DATABASE_FILE
from pdrscan.datasets.importers.importer import ImportSummary, import_layout
from pdrscan.datasets.importers.readers import READERS
from pdrscan.datasets.importers.reviews.exporter import export_reviews
from pdrscan.datasets.importers.reviews.run_images import SOURCE_NAME, list_reviewed_images
from pdrscan.datasets.importers.source import ImportSource
from pdrscan.referrals.deidentification import Deidentifier
from pdrscan.storage.migration import prepare_run_database
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.workflows.run_view import RunView

KINDS = (*READERS, SOURCE_NAME)


def import_dataset(
    kind: str,
    source: Path,
    out: Path,
    *,
    images: Path | None = None,
    deidentify: bool = False,
    key: Path | None = None,
    progress: ProgressReporter = disable_progress,
) -> ImportSummary:
    """Create a data set, or add to one. It changes completely or not at all.

    Args:
        kind: One of `KINDS`, in any letter case.
        source: A download's directory, an annotation file, or for `reviews` a run directory.
        out: The data set directory.
        images: Where the images are, if not in `source`.
        deidentify: For `reviews`, whether to remove identifiers.
        key: The de-identification key file. None is the user's own.
        progress: Reports the images read.

    Returns:
        The row counts, and the images that were left out.

    Raises:
        DatasetError: An argument or a label is invalid, or no image is usable.
        TableError: A table cannot be read.
        RunError: For `reviews`, `source` is not a run.
    """
    kind = kind.lower()
    if kind not in KINDS:
        raise DatasetError(f"the kind must be one of {', '.join(KINDS)}, not '{kind}'")
    if deidentify and kind != SOURCE_NAME:
        raise DatasetError(f"--deidentify applies only to the kind '{SOURCE_NAME}', not '{kind}'")
    if key and not deidentify:
        raise DatasetError("--key applies only with --deidentify")
    if key and key.resolve().is_relative_to(out.resolve()):
        raise DatasetError(f"{key}: the key must not be inside the data set")
    for path in filter(None, (source, images)):
        if not path.exists():
            raise DatasetError(f"{path}: no such file or directory")
    if kind != SOURCE_NAME:
        return import_layout(kind, ImportSource(source, images, out), out, progress)
    if not (source / REVIEW_DATABASE_FILE).exists():
        raise DatasetError(
            f"{source}: has no {REVIEW_DATABASE_FILE}; read some images with pdrscan review"
        )
    reviewed_images = list_reviewed_images(source, _load_results(source))
    deidentifier = Deidentifier.from_key_file(key) if deidentify else None
    return export_reviews(reviewed_images, out, deidentifier, progress)


def _load_results(run_directory: Path) -> dict[str, Result]:
    """Return the listed results by SHA-256. Of equal files, one with a patient is preferred."""
    prepare_run_database(run_directory)
    entries = RunView(run_directory).get_snapshot().entries.values()
    sorted_entries = sorted(entries, key=lambda entry: bool(entry.result.patient))
    return {entry.sha256: entry.result for entry in sorted_entries}
