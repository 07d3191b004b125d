"""One image of a run, as `run.sqlite` stores it."""

import json
import os
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from pdrscan.core.labels import ImageType, Laterality
from pdrscan.core.result import ImageMetadata, Result
from pdrscan.core.run_layout import DICOM_DIRECTORY, MASKS_DIRECTORY

# The number of path components before the output name, by top-level directory.
OUTPUT_NAME_DEPTHS = {MASKS_DIRECTORY: 2, DICOM_DIRECTORY: 1}


class Origin(StrEnum):
    """How an image entered the run. Only `SCREEN` entries are unlisted by a later `screen`."""

    SCREEN = "screen"
    WATCH = "watch"
    RECEIVE = "receive"
    UPLOAD = "upload"


@dataclass(frozen=True, kw_only=True)
class RunEntry:
    """A prediction, with the content and the file that it belongs to.

    Attributes:
        key: Unique in the run, and the name of the entry's report images.
        position: The order among entries of equal urgency; None if the run does not list it.
        sha256: Of the content that was screened; "" if the file is unreadable or not an image.
        size: Of that content, in bytes.
        path: The file's last known absolute path.
        original_path: Where the file was before it was archived below a watched directory, since
            identity depends on directories; otherwise "".
        name: The path below the input directory, from which identity is read.
        output_name: The name of the entry's masks and DICOM results.
        fingerprint: `compute_file_fingerprint` of `path`, which saves hashing an unchanged file.
        file_id: `compute_file_id` of `path`, which a rename keeps.
        is_unverified: Whether `sha256` may not be that of the screened content, because it was
            computed in the migration from format version 1.
        cache_key: `JobSettings.cache_key` of the result.
        masks: Whether masks were requested, and `dicom` whether DICOM results were.
        files: The entry's outputs, relative to the run directory.
        metadata: From the DICOM tags alone.
        result: The prediction. Identity is joined on output; see `RunSnapshot`.
    """

    key: str
    origin: Origin
    position: int | None
    sha256: str
    size: int
    path: str
    original_path: str = ""
    name: str
    output_name: str
    fingerprint: str = ""
    file_id: str = ""
    is_unverified: bool = False
    model_sha256: str
    cache_key: str = ""
    masks: bool = False
    dicom: bool = False
    files: list[str]
    metadata: ImageMetadata
    result: Result

    @property
    def is_listed(self) -> bool:
        return self.position is not None

    @property
    def is_decoded(self) -> bool:
        """Whether the file could be read as an image."""
        return self.result.width is not None

    @property
    def has_named_outputs(self) -> bool:
        """Whether any of `files` is named by `output_name`."""
        return any(path.partition("/")[0] in OUTPUT_NAME_DEPTHS for path in self.files)

    def has_changed(self, current_sha256: str) -> bool:
        """Return whether a file with `current_sha256` may differ from the one screened."""
        return self.is_unverified or current_sha256 != self.sha256

    def rename_outputs(self, output_name: str) -> RunEntry:
        """Return a copy whose masks and DICOM results are named `output_name`."""

        def rename(path: str) -> str:
            depth = OUTPUT_NAME_DEPTHS.get(path.partition("/")[0])
            if depth is None:
                return path
            *directories, remainder = path.split("/", depth)
            return "/".join([*directories, output_name + remainder.removeprefix(self.output_name)])

        return replace(self, output_name=output_name, files=[rename(path) for path in self.files])

    def as_json(self, run_directory: str) -> str:
        """Serialize the entry, with the absolute `run_directory` in which it is stored."""
        nested_fields = {"metadata": vars(self.metadata), "result": self.result.as_dict()}
        stored = vars(self) | nested_fields | {"run_directory": run_directory}
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, run_directory: str) -> RunEntry:
        """Deserialize an entry. If the run has moved to `run_directory`, update `path` too."""
        stored = json.loads(text)
        stored_run_directory = stored.pop("run_directory")
        if stored_run_directory != run_directory:
            for name in filter(stored.get, ("path", "original_path")):
                stored[name] = _relocate_path(
                    stored[name], stored["size"], stored_run_directory, run_directory
                )
        parsed_fields = {
            "origin": Origin(stored["origin"]),
            "metadata": parse_metadata(stored["metadata"]),
            "result": Result.from_dict(stored["result"]),
        }
        return cls(**stored | parsed_fields)


def parse_metadata(stored: dict[str, Any]) -> ImageMetadata:
    """Return the metadata whose attributes were stored as `stored`."""
    eye, image_type = stored.get("eye"), stored.get("image_type")
    parsed_fields: dict[str, Any] = {
        "eye": Laterality(eye) if eye else None,
        "image_type": ImageType(image_type) if image_type else None,
    }
    return ImageMetadata(**stored | parsed_fields)


def _relocate_path(path: str, size: int, old_run_directory: str, new_run_directory: str) -> str:
    """Return the new path if the file or its directory moved with the run, else `path`."""
    try:
        relative_path = os.path.relpath(path, old_run_directory)
    except ValueError:  # The paths are on different Windows drives.
        return path
    new_path = os.path.normpath(os.path.join(new_run_directory, relative_path))
    if os.path.isfile(new_path) and os.path.getsize(new_path) == size:
        return new_path
    old_parent, new_parent = os.path.dirname(path), os.path.dirname(new_path)
    return new_path if os.path.isdir(new_parent) and not os.path.isdir(old_parent) else path
