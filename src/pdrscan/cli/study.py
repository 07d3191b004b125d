"""`pdrscan study`."""

from typing import Annotated

from typer import Option

import pdrscan
from pdrscan.cli import options
from pdrscan.cli.console import print_message, report_progress


def study(
    dataset: options.DatasetPath,
    out: options.OutputDirectory,
    recipe: options.RecipeName = "default",
    arms: Annotated[
        str,
        Option(
            metavar="NAMES",
            help="Further arms, comma-separated: brightened, transferred, all_maps.",
        ),
    ] = "",
    trials: Annotated[int | None, Option(min=1, help="Classifiers per arm. Default: 3.")] = None,
    epochs: options.Epochs = None,
    size: options.Size = None,
    limit: Annotated[
        int | None, Option(min=1, help="Use a class-balanced subset of this many images.")
    ] = None,
    paper_cohort: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Use a cohort like the paper's, from this source first."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Replaces the recipe's seed.")] = None,
    work: options.WorkDirectory = None,
    devices: options.Devices = None,
    nodes: options.Nodes = 1,
) -> None:
    """Test whether the lesion map helps the classifier."""
    summary = pdrscan.study(
        dataset,
        out,
        recipe=recipe,
        arms=arms.replace(",", " ").split(),
        trials=trials,
        epochs=epochs,
        size=size,
        limit=limit,
        paper_cohort=paper_cohort,
        seed=seed,
        work=work,
        devices=devices,
        nodes=nodes,
        progress=report_progress,
    )
    if summary:
        print_message(summary["conclusion"])
        print_message(f"Report: {out / 'report.html'}")
