"""`pdrscan train`."""

from typing import Annotated

from typer import Option

import pdrscan
from pdrscan.cli import options
from pdrscan.cli.console import print_message, report_progress


def train(
    dataset: options.DatasetPath,
    out: options.OutputModelDirectory,
    recipe: options.RecipeName = "default",
    start_from: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Start from a model directory, or 'default'."),
    ] = None,
    epochs: options.Epochs = None,
    size: options.Size = None,
    work: options.WorkDirectory = None,
    devices: options.Devices = None,
    nodes: options.Nodes = 1,
) -> None:
    """Train a model. Repeat the command to resume an interrupted run."""
    if pdrscan.train(
        dataset,
        out,
        recipe=recipe,
        start_from=start_from,
        epochs=epochs,
        size=size,
        work=work,
        devices=devices,
        nodes=nodes,
        progress=report_progress,
    ):
        print_message(f"Model: {out}")
