"""Exporting a run's tables, outlines and images, optionally without identifiers."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pdrscan.core.annotations import get_latest_readings
from pdrscan.core.errors import ImageReadError, OutputConflictError, PdrscanError
from pdrscan.core.result import RESULT_COLUMNS
from pdrscan.core.run_layout import PATIENTS_FILE, REFERRALS_FILE, RESULTS_FILE
from pdrscan.referrals.deidentification import Deidentifier
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.redaction import redact_image
from pdrscan.storage.image_locator import find_images
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.filesystem import PathLike, write_atomically, write_bytes, write_json
from pdrscan.utils.ownership import (
    OWNERSHIP_FILE,
    OWNERSHIP_LOCK_FILE,
    check_outputs,
    claim_outputs,
    delete_outputs,
    list_outputs,
)
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.utils.tables import write_table
from pdrscan.workflows.run_view import load_referral_list

COMMAND_NAME = "export"
IMAGES_DIRECTORY = "images"
READINGS_FILE = "readings.csv"
OUTLINES_FILE = "outlines.json"
TABLE_FILES = (RESULTS_FILE, REFERRALS_FILE, PATIENTS_FILE, READINGS_FILE, OUTLINES_FILE)
READING_FIELDS = ("grader", "mode", "category", "grade", "comment", "at")
HASH_PREFIX_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    """What `export_run` wrote.

    Attributes:
        directory: The output directory.
        image_count: The images in the tables.
        missing_paths: Images whose file is gone or has changed, and so is not in the export.
        withheld_paths: Images that could not be de-identified, and so are not in the export.
    """

    directory: Path
    image_count: int
    missing_paths: list[str]
    withheld_paths: list[str]


def export_run(
    run: PathLike,
    out: PathLike,
    *,
    deidentify: bool = False,
    key: PathLike | None = None,
    progress: ProgressReporter = disable_progress,
) -> ExportSummary:
    """Write a run's tables, readings, outlines and images into a directory of their own.

    Args:
        run: The run directory.
        out: The output directory. An earlier export there is replaced.
        deidentify: Whether to replace ids by pseudonyms, shift dates, and redact the images.
        key: The key file for `deidentify`, created if it is missing. None is the user's own key.
        progress: Reports the progress over the images.

    Returns:
        The number of images, and those that are left out.

    Raises:
        PdrscanError: `run` is no finished run, or a file in `out` would be overwritten, or
            `deidentify` is set and `out` has other files than an earlier export.
    """
    if key and not deidentify:
        raise PdrscanError(f"{key}: a key has no effect without --deidentify")
    directory = Path(out)
    referral_list = load_referral_list(run)
    images = referral_list.images
    stored_paths = {image.sha256: image.path for image in images if image.sha256}
    source_paths = find_images(Path(run), stored_paths)
    if deidentify:
        deidentifier = Deidentifier.from_key_file(Path(key) if key else None)
        referral_list = deidentifier.deidentify_referrals(referral_list)
        # An image that nobody could score may show a document or a face.
        file_names = {
            image.sha256: f"{deidentifier.get_image_pseudonym(image.sha256)}.png"
            for image in images
            if image.result.p_pdr is not None
        }
    else:
        file_names = {
            sha256: sha256[:HASH_PREFIX_LENGTH] + path.suffix
            for sha256, path in source_paths.items()
        }
    file_names = {
        sha256: f"{IMAGES_DIRECTORY}/{name}"
        for sha256, name in sorted(file_names.items(), key=lambda item: item[1])
        if sha256 in source_paths
    }
    output_names = [*TABLE_FILES, *file_names.values()]
    _clear_directory(directory, output_names, must_be_empty=deidentify)
    with claim_outputs(directory, COMMAND_NAME, output_names):
        jobs = [(source_paths[sha256], directory / name) for sha256, name in file_names.items()]
        outcomes = map_in_threads(partial(_write_image, deidentify), jobs)
        outcomes_with_progress = progress(outcomes, "Exporting", len(jobs))
        written_names = {
            sha256: name
            for (sha256, name), is_written in zip(
                file_names.items(), outcomes_with_progress, strict=True
            )
            if is_written
        }
        referral_list.write_tables(directory)
        exported_names = [written_names.get(image.sha256, "") for image in images]
        _write_image_tables(directory, referral_list.images, exported_names)
    omitted_images = [image for image in images if image.sha256 not in written_names]
    return ExportSummary(
        directory=directory,
        image_count=len(images),
        missing_paths=[item.path for item in omitted_images if item.sha256 not in source_paths],
        withheld_paths=[item.path for item in omitted_images if item.sha256 in source_paths],
    )


def _clear_directory(directory: Path, output_names: Sequence[str], must_be_empty: bool) -> None:
    check_outputs(directory, COMMAND_NAME, output_names)
    if must_be_empty:
        _check_no_other_files(directory)
    delete_outputs(directory, COMMAND_NAME)
    if must_be_empty:
        _check_no_other_files(directory)  # An edited file is kept under a new name.


def _check_no_other_files(directory: Path) -> None:
    own_names = {*list_outputs(directory, COMMAND_NAME), OWNERSHIP_FILE, OWNERSHIP_LOCK_FILE}
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in names):
            if path.relative_to(directory).as_posix() not in own_names:
                raise OutputConflictError(
                    f"{path}: may hold identifiers and would be passed on with the export; "
                    "move it or choose another output directory"
                )


def _write_image(deidentify: bool, job: tuple[Path, Path]) -> bool:
    """Copy or redact an image, and return whether it was written."""
    source_path, output_path = job
    if not deidentify:
        with write_atomically(output_path) as temporary_path:
            shutil.copyfile(source_path, temporary_path)
        return True
    try:
        content = redact_image(source_path)
    except ImageReadError:
        return False
    if content:
        write_bytes(output_path, content)
    return content is not None


def _write_image_tables(
    directory: Path, images: Sequence[ExamImage], file_names: Sequence[str]
) -> None:
    # Sorting also hides the order of the original file names.
    pairs = sorted(zip(images, file_names, strict=True), key=lambda pair: pair[0].sort_key)
    result_rows = (image.result.as_dict() | {"file": file_name} for image, file_name in pairs)
    write_table(directory / RESULTS_FILE, (*RESULT_COLUMNS, "file"), result_rows)
    reading_rows = (row for image, _ in pairs for row in _iter_reading_rows(image))
    write_table(directory / READINGS_FILE, ("image", *READING_FIELDS), reading_rows)
    outlines = [
        {"image": image.result.image, "file": file_name, "outlines": image.result.outlines}
        for image, file_name in pairs
        if image.result.outlines
    ]
    write_json(directory / OUTLINES_FILE, outlines)


def _iter_reading_rows(image: ExamImage) -> Iterator[Mapping[str, object]]:
    for reading in get_latest_readings(image.readings):
        yield {"image": image.result.image, **reading.model_dump(include=set(READING_FIELDS))}
