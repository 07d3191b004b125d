"""`pdrscan export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pdrscan.cli.console import EXIT_PARTIAL_FAILURE, print_message, report_progress
from pdrscan.cli.options import OutputDirectory


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A directory that `screen` wrote.")],
    out: OutputDirectory,
    deidentify: Annotated[
        bool,
        Option("--deidentify", help="Use pseudonyms, shift dates and redact the images."),
    ] = False,
    key: Annotated[
        Path | None, Option(metavar="FILE", help="The pseudonyms' key. Default: your own.")
    ] = None,
) -> None:
    """Copy a run's tables, readings and images into one directory, to pass on."""
    from pdrscan.referrals.deidentification import IDENTIFIERS_NOTICE, get_default_key_path
    from pdrscan.workflows.export import export_run

    summary = export_run(run, out, deidentify=deidentify, key=key, progress=report_progress)
    print_message(f"Exported the results of {summary.image_count} images to {summary.directory}")
    for paths, cause in (
        (summary.withheld_paths, "could not be de-identified"),
        (summary.missing_paths, "are gone, changed or unreadable"),
    ):
        if paths:
            message = f"Left out {len(paths)} image files that {cause}, such as {paths[0]}"
            print_message(message, "yellow", stderr=True)
    if deidentify:
        print_message(f"Pseudonyms come from {key or get_default_key_path()}; do not share it.")
        print_message("Text on the retina itself is not removed: look through the images.")
    else:
        print_message(IDENTIFIERS_NOTICE, "yellow")
    if summary.missing_paths:
        raise Exit(EXIT_PARTIAL_FAILURE)
