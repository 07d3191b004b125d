"""Screening of uploaded images, with at most one per CPU core at a time."""

import shutil
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request, UploadFile

from pdrscan.core.result import Flag, Result
from pdrscan.model.runtime import Model
from pdrscan.screening.pipeline import screen_file
from pdrscan.utils.executors import count_usable_cores

ERROR_STATUS_CODES = {Flag.ERROR: 422, Flag.SKIPPED: 415}
MAX_FILENAME_BYTES = 200


async def get_single_file(request: Request, file: UploadFile) -> UploadFile:
    """Return the request's `file` part.

    Raises:
        HTTPException: 422 if the request has further files, which would go unscreened.
    """
    parts = (await request.form()).multi_items()
    file_count = sum(name == "file" or not isinstance(value, str) for name, value in parts)
    if file_count > 1:
        raise HTTPException(422, f"a request must have one file; got {file_count}")
    return file


def sanitize_filename(upload: UploadFile) -> str:
    """Return the client's file name, which may identify patient and eye, without directories."""
    base_name = PureWindowsPath(upload.filename or "").name
    printable_name = "".join(filter(str.isprintable, base_name))
    truncated_name = printable_name.encode()[-MAX_FILENAME_BYTES:].decode(errors="ignore")
    return truncated_name.strip(". ") or "photograph"


class UploadScreener:
    """Screens uploads with one model, in worker threads."""

    def __init__(self, model: Model):
        self.model = model

    @cached_property
    def _limiter(self) -> CapacityLimiter:
        return CapacityLimiter(count_usable_cores())

    async def screen_upload(self, upload: UploadFile) -> Result:
        """Screen one uploaded file.

        Returns:
            The result, whose `image` is the sanitized file name.

        Raises:
            HTTPException: 415 if `upload` is not an image; 422 if it cannot be decoded.
        """
        result = await to_thread.run_sync(self._screen_file, upload, limiter=self._limiter)
        if result.flag in ERROR_STATUS_CODES:
            raise HTTPException(ERROR_STATUS_CODES[result.flag], f"{result.image}: {result.reason}")
        return result

    def _screen_file(self, upload: UploadFile) -> Result:
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory) / sanitize_filename(upload)
            with path.open("wb") as file:
                shutil.copyfileobj(upload.file, file)
            return replace(screen_file(self.model, str(path)).result, image=path.name)
