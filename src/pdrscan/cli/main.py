"""The `pdrscan` command."""

import logging
import sys
from typing import Annotated

import typer

import pdrscan
from pdrscan.cli import (
    calibrate,
    data,
    demo,
    evaluate,
    export,
    receive,
    review,
    screen,
    serve,
    study,
    train,
    watch,
)
from pdrscan.cli.console import EXIT_FATAL_ERROR, ConsoleHandler, print_message
from pdrscan.core.errors import PdrscanError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    screen.screen,
    watch.watch,
    receive.receive,
    review.review,
    export.export,
    serve.serve,
    evaluate.evaluate,
    calibrate.calibrate,
    train.train,
    study.study,
):
    app.command()(command)
app.add_typer(data.app, name="data")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"pdrscan {pdrscan.__version__}")
        raise typer.Exit


@app.callback()
def _configure_logging(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find proliferative diabetic retinopathy (PDR) in colour fundus photographs.

    Research software, not a medical device.
    """
    logger = logging.getLogger("pdrscan")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [ConsoleHandler()], False


def main() -> None:
    """Run the command line, printing an expected error without a traceback."""
    try:
        app(prog_name="pdrscan")
    except PdrscanError as error:
        print_message(f"Error: {error}", "red", stderr=True)
        sys.exit(EXIT_FATAL_ERROR)
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        print_message(f"Error: {location}{error.strerror or error}", "red", stderr=True)
        sys.exit(EXIT_FATAL_ERROR)
