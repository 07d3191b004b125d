"""The `received` directory of a run: DICOM objects as they arrived, and results to be forwarded."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from pdrscan.core.run_layout import RECEIVED_DIRECTORY
from pdrscan.utils.filesystem import INTERNAL_FILE_PREFIX, is_temporary_file, write_bytes

# The prefix keeps these from being discovered as inputs.
OUTBOX_DIRECTORY = f"{INTERNAL_FILE_PREFIX}-outbox"
LOCK_DIRECTORY = f"{INTERNAL_FILE_PREFIX}-lock"
REQUEST_SUFFIX = ".request"


class DicomSpool:
    """Durable storage for received objects, and the queue of results to forward.

    An object is stored as `XX/SHA256.dcm`, so no tag determines a path and a retransmission
    changes nothing. `SHA256.request` in the outbox records that its results are to be forwarded.
    Copies of the results replace the request, and each stays until the destination has stored it.
    """

    def __init__(self, run_directory: Path):
        self.directory = run_directory.absolute() / RECEIVED_DIRECTORY
        self.lock_directory = self.directory / LOCK_DIRECTORY
        self._outbox = self.directory / OUTBOX_DIRECTORY

    def store_object(self, content: bytes, *, forward: bool) -> Path:
        """Write the DICOM file `content` and flush it to disk.

        Args:
            content: The file, with its preamble and file meta information.
            forward: Whether to record that its results are to be forwarded.

        Raises:
            OSError: The object could not be stored.
        """
        path = self._get_object_path(hashlib.sha256(content).hexdigest())
        if forward:
            write_bytes(self._get_request_path(path), b"", durable=True)
        write_bytes(path, content, durable=True)
        return path

    def iter_objects(self) -> Iterator[Path]:
        """Yield every stored object."""
        return self.directory.glob("??/[0-9a-f]*.dcm")

    def is_forward_requested(self, path: Path) -> bool:
        """Return whether the results of the object at `path` have yet to enter the outbox."""
        return self._get_request_path(path).exists()

    def enqueue_results(self, path: Path, result_paths: Iterable[Path]) -> None:
        """Copy `result_paths` to the outbox, and complete the request of the object at `path`."""
        for index, result_path in enumerate(result_paths):
            outbox_path = self._outbox / f"{path.stem}.{index}.dcm"
            write_bytes(outbox_path, result_path.read_bytes(), durable=True)
        self._get_request_path(path).unlink(missing_ok=True)

    def list_outbox(self) -> list[Path]:
        """Return the results that await forwarding. Deleting a file removes it from the queue."""
        return sorted(self._outbox.glob("[0-9a-f]*.dcm"))

    def delete_incomplete_files(self) -> None:
        """Delete what a crash left of objects that were never acknowledged."""
        for path in self.directory.glob("*/*"):
            if is_temporary_file(path.name):
                path.unlink()
        for request_path in self._outbox.glob(f"*{REQUEST_SUFFIX}"):
            if not self._get_object_path(request_path.stem).exists():
                request_path.unlink()

    def _get_object_path(self, sha256: str) -> Path:
        return self.directory / sha256[:2] / f"{sha256}.dcm"

    def _get_request_path(self, path: Path) -> Path:
        return self._outbox / f"{path.stem}{REQUEST_SUFFIX}"
