"""`pdrscan screen`."""

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from pdrscan.cli import options
from pdrscan.cli.console import EXIT_PARTIAL_FAILURE, STYLES, print_message, report_progress
from pdrscan.core.result import Flag
from pdrscan.core.run_layout import REFERRALS_FILE, REPORT_FILE

if TYPE_CHECKING:
    from pdrscan.workflows.screen_run import RunSummary


def screen(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", readable=False, help="Images, or directories of them."),
    ],
    out: options.OutputDirectory,
    model: options.ModelPath = None,
    pattern: options.Pattern = None,
    manifest: options.ManifestPath = None,
    masks: options.Masks = False,
    dicom: options.Dicom = False,
    device: options.Device = "cpu",
    workers: options.Workers = None,
    cluster: options.Cluster = None,
) -> None:
    """Screen images into a referral list, most urgent first."""
    from pdrscan.workflows.screen_run import screen_to_folder

    atexit.register(gc.freeze)  # spares the interpreter a last collection over every module
    try:
        summary = screen_to_folder(
            paths,
            out,
            model=model,
            masks=masks,
            manifest=manifest,
            pattern=pattern,
            dicom=dicom,
            device=device,
            workers=workers,
            cluster=cluster,
            progress=report_progress,
        )
    except KeyboardInterrupt:
        print_message("Interrupted. The same command resumes the run.", stderr=True)
        raise
    print_run_summary(summary)


def print_run_summary(summary: RunSummary) -> None:
    """Print the closing summary, and exit with status 1 if a row is an `error`."""
    file_count = sum(summary.counts.values())
    reused_count = file_count - summary.screened
    reuse_note = f" ({reused_count} unchanged since the last run)" if reused_count else ""
    print_message(f"{_format_count(file_count, 'file')} in {summary.seconds:.1f} s{reuse_note}")
    _print_counts(summary.counts)
    print_message(f"{_format_count(sum(summary.outcomes.values()), 'row')} in the referral list")
    _print_counts(summary.outcomes)
    for result in summary.first_errors:
        print_message(f"{result.image}: {result.reason}", STYLES[Flag.ERROR], stderr=True)
    for warning in summary.warnings:
        print_message(warning, "yellow", stderr=True)
    if summary.set_aside:
        earlier_results = _format_count(summary.set_aside, "earlier result")
        print_message(f"{earlier_results} of other files: stored, but not listed.")
    print_message(f"Referrals: {summary.folder / REFERRALS_FILE}")
    print_message(f"Report: {summary.folder / REPORT_FILE}")
    if summary.counts[Flag.ERROR]:
        raise Exit(EXIT_PARTIAL_FAILURE)


def _print_counts[Name: str](counts: dict[Name, int]) -> None:
    for name, count in counts.items():
        if count:
            print_message(f"{count:>8}  {name}", STYLES.get(name))


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
