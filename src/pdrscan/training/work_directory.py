"""The layout of a work directory. Only entries that training wrote are replaced or deleted."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from pdrscan.utils.filesystem import LOCK_FILE
from pdrscan.utils.hashing import compute_key
from pdrscan.utils.ownership import (
    OWNERSHIP_FILE,
    OWNERSHIP_LOCK_FILE,
    delete_outputs,
    record_outputs,
)

OWNER = "train"
CONTACT_SHEET_FILE = "data-check.html"
CROP_CACHE_DIRECTORY = "frames"
KEY_PATTERN = "[0-9a-f]{20}"  # a result of `compute_key`
STAGE_PATTERN = rf"(segmenter|classifier|distillation|pruning|export)-{KEY_PATTERN}(-mined-\d+)?"
BOOKKEEPING_FILES = {LOCK_FILE, OWNERSHIP_FILE, OWNERSHIP_LOCK_FILE}


def has_training_state(work_directory: Path) -> bool:
    """Return whether a run of any release has left a checkpoint directory in `work_directory`."""
    return bool(_list_subdirectories(work_directory, STAGE_PATTERN))


def claim_contact_sheet(work_directory: Path) -> Path:
    """Return the path for the contact sheet of a training run.

    Raises:
        OutputConflictError: A file that training did not write is at that path.
    """
    adopt = has_training_state(work_directory)
    record_outputs(work_directory, OWNER, [CONTACT_SHEET_FILE], adopt=adopt)
    return work_directory / CONTACT_SHEET_FILE


def get_export_directory(work_directory: Path, model_directory: Path) -> Path:
    """Return the directory that holds the model for `model_directory` until it is calibrated."""
    return work_directory / f"export-{compute_key(model_directory.resolve())}"


def delete_crop_cache(work_directory: Path) -> None:
    """Delete the cached crops, which are large and quick to recompute."""
    cache_directory = work_directory / CROP_CACHE_DIRECTORY
    for path in _list_subdirectories(cache_directory, KEY_PATTERN):
        shutil.rmtree(path)
    with suppress(OSError):  # It holds other files, or does not exist.
        cache_directory.rmdir()


def delete_work_directory(work_directory: Path) -> None:
    """Delete what training wrote, and `work_directory` itself if nothing else is in it."""
    delete_crop_cache(work_directory)
    for path in _list_subdirectories(work_directory, STAGE_PATTERN):
        shutil.rmtree(path)
    delete_outputs(work_directory, OWNER)
    if {path.name for path in work_directory.iterdir()} <= BOOKKEEPING_FILES:
        shutil.rmtree(work_directory)


def _list_subdirectories(directory: Path, name_pattern: str) -> list[Path]:
    return [path for path in directory.glob("*/") if re.fullmatch(name_pattern, path.name)]
