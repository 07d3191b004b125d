"""`pdrscan review`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pdrscan.cli.options import Host, ModelPath, Port
from pdrscan.utils.optional_dependencies import require_extra


def review(
    run: Annotated[Path, Argument(metavar="DIR", help="A screening run.")],
    port: Port = 8420,
    host: Host = "127.0.0.1",
    model: ModelPath = None,
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
) -> None:
    """Read a run in the browser, and correct its classes, grades and masks."""
    with require_extra("review"):
        from pdrscan.server.app import run_server

    run_server(host, port, model, run, open_browser=browser and sys.stdout.isatty())
