"""Checking a data set, as a command or before training."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from pdrscan.core.labels import SPLITS
from pdrscan.datasets.dataset import Dataset, open_dataset, raise_validation_errors
from pdrscan.datasets.validation import ValidationReport, validate_dataset
from pdrscan.reports.contact_sheet import is_contact_sheet, write_contact_sheet
from pdrscan.utils.filesystem import PathLike
from pdrscan.utils.ownership import check_outputs, claim_outputs
from pdrscan.utils.progress import ProgressReporter, disable_progress

logger = logging.getLogger(__name__)

OWNER_COMMAND = "data check"


def check_dataset(
    dataset: PathLike, sheet: PathLike, progress: ProgressReporter = disable_progress
) -> ValidationReport:
    """Validate a data set, log its counts and write its contact sheet.

    Args:
        dataset: A data set directory or a label table.
        sheet: The HTML file to write.
        progress: Reports the images read.

    Returns:
        The report, which lists any bad files and leaks.

    Raises:
        OutputConflictError: `sheet` exists and is not a contact sheet.
        DatasetError: A row of the table is invalid.
        TableError: The table cannot be read.
    """
    sheet_path = Path(sheet)
    output = sheet_path.parent, OWNER_COMMAND, [sheet_path.name]
    adopt = is_contact_sheet(sheet_path)
    check_outputs(*output, adopt=adopt)
    report = validate_dataset(open_dataset(dataset), progress)
    with claim_outputs(*output, adopt=adopt):
        _publish_report(report, sheet_path)
    return report


def load_validated_dataset(
    dataset: PathLike,
    sheet: PathLike,
    progress: ProgressReporter,
    select: Callable[[Dataset], Dataset] | None = None,
) -> Dataset:
    """Open a data set for training, and refuse it if it has a bad file or a leak.

    Args:
        dataset: A data set directory or a label table.
        sheet: The contact sheet to write. The caller must own this file.
        progress: Reports the images read.
        select: Reduces the data set to the samples that are used, before any image is read.

    Returns:
        The data set, after `select`.

    Raises:
        DatasetError: A row is invalid, or validation found an error.
        TableError: The table cannot be read.
    """
    opened_dataset = open_dataset(dataset)
    report = validate_dataset(select(opened_dataset) if select else opened_dataset, progress)
    _publish_report(report, Path(sheet))
    raise_validation_errors(report.dataset.table_path, report.errors)
    return report.dataset


def _publish_report(report: ValidationReport, sheet_path: Path) -> None:
    write_contact_sheet(sheet_path, report)
    name_width = max(map(len, report.counts))
    rows: dict[str, Sequence[object]] = {"": SPLITS, **report.counts}
    for name, cells in rows.items():
        logger.info("%s", name.ljust(name_width) + "".join(f"{cell:>8}" for cell in cells))
    for warning in report.warnings:
        logger.warning("%s", warning)
    logger.info("Contact sheet: %s", sheet_path)
