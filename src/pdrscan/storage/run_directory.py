"""The run directory: its locks and `run.json`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import Field, SkipValidation

from pdrscan.core.errors import RunError
from pdrscan.core.result import Flag
from pdrscan.core.run_layout import RUN_DATABASE_FILE, RUN_RECORD_FILE
from pdrscan.core.schema import FrozenModel, read_versioned_json
from pdrscan.storage.run_database import RunDatabase, open_run_database
from pdrscan.utils.filesystem import INTERNAL_FILE_PREFIX, write_json

FORMAT_VERSION = 2
OWNER_COMMAND = "screen"  # The owner of a run's summary files, whichever command writes them.
ENTRIES_LOCK_FILE = f"{INTERNAL_FILE_PREFIX}-entries.lock"
SUMMARIES_LOCK_FILE = f"{INTERNAL_FILE_PREFIX}-summaries.lock"
LOCK_POLL_SECONDS = 0.01

type PathString = SkipValidation[str]  # A path need not be valid Unicode.


class RunModelInfo(FrozenModel):
    """The model that produced a run. `directory` is None for the default model."""

    directory: Annotated[PathString | None, Field(alias="folder")]
    sha256: str
    thresholds: dict[str, float]


class RunSettings(FrozenModel):
    """The arguments of the latest screening command, and the remembered manifest and pattern."""

    paths: list[PathString]
    working_directory: Annotated[PathString, Field(alias="directory")]
    manifest: PathString | None
    pattern: PathString | None = None
    masks: bool
    dicom: bool
    device: str
    cluster: str | None


class RunRecord(FrozenModel):
    """The content of `run.json`. `counts` and `seconds` are set when the run finishes."""

    format_version: Literal[1, 2] = 2
    finished: bool = False
    started: str
    versions: dict[str, str]
    model: RunModelInfo
    lesion_colors: Annotated[dict[str, str], Field(alias="colours")]
    settings: RunSettings
    counts: dict[Flag, int] | None = Field(default=None, exclude_if=lambda value: value is None)
    seconds: float | None = Field(default=None, exclude_if=lambda value: value is None)


def read_run_record(directory: Path) -> RunRecord:
    """Return the content of `run.json`.

    Raises:
        RunError: `directory` is not a run, or a newer pdrscan wrote it.
    """
    path = directory / RUN_RECORD_FILE
    try:
        return RunRecord.model_validate(read_versioned_json(path, FORMAT_VERSION, RunError))
    except OSError as error:
        raise RunError(
            f"{directory}: not a screening run ({RUN_RECORD_FILE}: {error.strerror})"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path}: damaged, or not written by pdrscan") from error


def find_run_record(directory: Path) -> RunRecord | None:
    """Return the content of `run.json`, or None if a new run can be created in `directory`.

    Raises:
        RunError: `directory` has a `run.json` or `run.sqlite` that is not a run's.
    """
    has_database = os.path.lexists(directory / RUN_DATABASE_FILE)
    if os.path.lexists(directory / RUN_RECORD_FILE):
        return read_run_record(directory)
    if has_database:
        raise RunError(
            f"{directory}: has a {RUN_DATABASE_FILE} but is not a run; choose another directory"
        )
    return None


def write_run_record(directory: Path, record: RunRecord, **updates: object) -> RunRecord:
    """Write `record` with `updates` applied, and return that. Call it within `lock_summaries`."""
    record = record.model_copy(update=updates | {"format_version": FORMAT_VERSION})
    write_json(directory / RUN_RECORD_FILE, record.model_dump())
    return record


def check_finished(directory: Path, record: RunRecord) -> None:
    """Raise `RunError` if the `screen` command of the run in `directory` has not finished."""
    if not record.finished:
        raise RunError(
            f"{directory}: the run is unfinished, so images may be missing; "
            "repeat its screen command first"
        )


@contextmanager
def lock_summaries(directory: Path) -> Iterator[None]:
    """Wait for exclusive access to `run.json` and the summary files. Not within `edit_run`."""
    with FileLock(directory / SUMMARIES_LOCK_FILE).acquire(poll_interval=LOCK_POLL_SECONDS):
        yield


@contextmanager
def edit_run(directory: Path) -> Iterator[RunDatabase]:
    """Wait for exclusive write access to the run's entries and their files."""
    with (
        FileLock(directory / ENTRIES_LOCK_FILE).acquire(poll_interval=LOCK_POLL_SECONDS),
        open_run_database(directory) as database,
    ):
        yield database
