"""`pdrscan calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pdrscan
from pdrscan.cli.console import print_message, report_progress
from pdrscan.cli.options import ModelPath, OutputModelDirectory


def calibrate(
    out: OutputModelDirectory,
    dataset: Annotated[
        Path | None,
        Argument(metavar="DATASET", help="A data set directory, or a CSV or xlsx table of labels."),
    ] = None,
    model: ModelPath = None,
    sensitivity: Annotated[
        float | None, Option(help="The fraction of PDR images to flag. Default: 0.95.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Store this p_pdr threshold and fit nothing. Needs no DATASET.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Default: val, with train if val is small.")
    ] = None,
) -> None:
    """Fit a model's probabilities and thresholds to your site."""
    from pdrscan.evaluation.bootstrap import Estimate  # deferred: `--help` must not load SciPy

    spec = pdrscan.calibrate(
        dataset,
        out,
        model=model,
        sensitivity=sensitivity,
        threshold=threshold,
        split=split,
        progress=report_progress,
    )
    provenance = spec.training["calibrated_on"]
    if dataset:
        print_message(
            f"On {provenance['photographs']} images of {provenance['patients']} patients:"
        )
        for stage in ("before", "after"):
            measured = provenance[stage]
            print_message(f"{stage.capitalize()}, at p_pdr >= {measured['threshold']:g}")
            for name in ("sensitivity", "specificity"):
                if name in measured:
                    print_message(f"  {name}  {Estimate(**measured[name])}")
    if threshold is None:
        print_message(
            "The settings were fitted on these images. Confirm them on others with "
            "`pdrscan evaluate`."
        )
    print_message(f"Model: {out}, flagging from p_pdr {spec.thresholds.pdr:g}")
