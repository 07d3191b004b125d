"""The base class and the version check of stored formats."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from pdrscan.core.errors import PdrscanError


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown keys. A field's alias is its stored key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )


def check_format_version(
    path: Path, version: object, max_version: int, error_type: type[PdrscanError]
) -> None:
    """Raise `error_type` if the `version` read from `path` is newer than `max_version`."""
    if isinstance(version, int) and version > max_version:
        raise error_type(
            f"{path}: format version {version} needs a newer pdrscan; "
            f"this one reads up to version {max_version}"
        )


def read_versioned_json(
    path: Path, max_version: int, error_type: type[PdrscanError]
) -> dict[str, Any]:
    """Return the JSON object in `path` after `check_format_version` of its `format_version`."""
    content: dict[str, Any] = json.loads(path.read_bytes())
    check_format_version(path, content["format_version"], max_version, error_type)
    return content
