"""Which files in a run directory are the run's own."""

from contextlib import suppress
from pathlib import Path

from pdrscan.core.errors import RunError
from pdrscan.core.run_layout import (
    REVIEW_DATABASE_FILE,
    RUN_DATABASE_FILE,
    RUN_RECORD_FILE,
)
from pdrscan.storage.migration import list_version_1_files
from pdrscan.storage.run_database import open_run_database
from pdrscan.storage.run_directory import OWNER_COMMAND, read_run_record
from pdrscan.storage.run_entry import Origin
from pdrscan.utils.filesystem import LOCK_FILE
from pdrscan.utils.ownership import list_outputs

STATE_FILES = (
    RUN_RECORD_FILE,
    LOCK_FILE,
    RUN_DATABASE_FILE,
    f"{RUN_DATABASE_FILE}-journal",
    REVIEW_DATABASE_FILE,
    f"{REVIEW_DATABASE_FILE}-journal",
)


def list_run_files(directory: Path) -> set[str]:
    """Return the relative paths of the run's own files, none of which is an input.

    Nothing is written or migrated. The set is empty if `directory` is not a run.
    """
    try:
        read_run_record(directory)
    except RunError:
        return set()
    paths = {*STATE_FILES, *list_outputs(directory, OWNER_COMMAND)}
    if (directory / RUN_DATABASE_FILE).exists():
        with open_run_database(directory) as database:
            if not database.is_current_format():
                return paths | list_version_1_files(database)
            paths.update(database.list_recorded_paths())
            for origin in (Origin.RECEIVE, Origin.UPLOAD):
                for entry in database.find_entries_by_origin(origin):
                    with suppress(ValueError):  # The file is outside the run directory.
                        paths.add(Path(entry.path).relative_to(database.directory).as_posix())
    return paths
