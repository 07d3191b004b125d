"""Rendering of HTML templates, with automatic escaping."""

import base64
from pathlib import Path

import jinja2

from pdrscan.core.labels import get_lesion_display_name
from pdrscan.utils.filesystem import write_atomically

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("pdrscan.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals["zip"] = zip
_ENVIRONMENT.filters["lesion_display_name"] = get_lesion_display_name
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_page(path: Path, template: str, **values: object) -> None:
    """Render the file `template` of `templates/` with `values`, and write `path` atomically."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        _ENVIRONMENT.get_template(template).stream(values).dump(file, "utf-8", "backslashreplace")


def render_template(template: str, **values: object) -> str:
    """Return the file `template` of `templates/`, rendered with `values`."""
    return _ENVIRONMENT.get_template(template).render(values)


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 `data:` URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
