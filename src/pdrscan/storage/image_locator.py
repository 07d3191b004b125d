"""Finding a run's images by content, after files or directories have moved."""

from collections.abc import Mapping
from pathlib import Path

from pdrscan.storage.migration import prepare_run_database
from pdrscan.storage.run_database import open_run_database
from pdrscan.utils.hashing import try_compute_sha256


def find_images(run_directory: Path, stored_paths: Mapping[str, str]) -> dict[str, Path]:
    """Return a file with each content, verified by hashing it.

    Args:
        run_directory: The run, which is migrated if it has an older format.
        stored_paths: By SHA-256, the path that a reading recorded.

    Returns:
        Paths by SHA-256, without the contents for which no file was found.
    """
    prepare_run_database(run_directory)
    found_paths = {}
    with open_run_database(run_directory) as database:
        for sha256, stored_path in stored_paths.items():
            entries = database.find_entries_by_sha256(sha256)
            entries.sort(key=lambda entry: not entry.is_listed)
            for path in dict.fromkeys([*(entry.path for entry in entries), stored_path]):
                if try_compute_sha256(path) == sha256:
                    found_paths[sha256] = Path(path)
                    break
    return found_paths
