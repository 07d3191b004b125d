"""`pdrscan evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import pdrscan
from pdrscan.cli.console import EXIT_PARTIAL_FAILURE, print_message, report_progress
from pdrscan.cli.options import ModelPath, OutputDirectory


def evaluate(
    dataset: Annotated[
        Path,
        Argument(metavar="DATASET", help="A data set directory, or a CSV or xlsx table of labels."),
    ],
    out: OutputDirectory,
    model: ModelPath = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="train, val, test, all or unseen. Default: test, and unseen unsplit rows.",
        ),
    ] = None,
    group_by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also report each value of this column. Repeatable."),
    ] = None,
    prevalence: Annotated[
        float | None,
        Option(help="Your fraction of images with PDR, such as 0.02, for PPV, NPV and workload."),
    ] = None,
) -> None:
    """Measure a model on labelled photographs."""
    evaluation = pdrscan.evaluate(
        dataset,
        out,
        model=model,
        split=split,
        group_by=group_by or (),
        prevalence=prevalence,
        progress=report_progress,
    )
    overall = evaluation.groups["all"]
    estimates = {}
    if verdicts := overall.verdicts.get("image"):
        estimates["sensitivity of the flags"] = verdicts.sensitivity
        estimates["specificity of the flags"] = verdicts.specificity
        estimates["no verdict"] = verdicts.indeterminate
    for name in ("sensitivity", "specificity"):
        estimates[f"{name} at p_pdr >= {evaluation.thresholds['pdr']:g}"] = overall.pdr[name]
    for name, group in evaluation.groups.items():
        estimates[f"PDR AUC, {name}"] = group.pdr["auc"]
    estimates["referable AUC"] = overall.referable.get("auc")
    estimates["grade 3 referred"] = overall.referable.get("grade_3_referred")
    for lesion, metrics in overall.lesions.items():
        estimates[f"Dice, {lesion}"] = metrics["dice"]

    print_message(evaluation.selection)
    for name, estimate in estimates.items():
        if estimate:
            print_message(f"{name:<34} {estimate}")
    for warning in evaluation.cautions:
        print_message(warning, "yellow")
    print_message(f"Report: {out / 'report.html'}")
    if evaluation.unreadable_count:
        raise Exit(EXIT_PARTIAL_FAILURE)
