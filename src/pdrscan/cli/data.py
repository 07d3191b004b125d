"""`pdrscan data check` and `pdrscan data import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from pdrscan.cli.console import EXIT_PARTIAL_FAILURE, print_message, report_progress
from pdrscan.cli.options import DatasetPath

app = Typer(no_args_is_help=True, help="Check or import a data set.", rich_markup_mode=None)

DEFAULT_SHEET = Path("data-check.html")
MAX_LISTED_ERRORS = 100
KIND_HELP = (
    "eyepacs, aptos, idrid, idrid-segmentation, ddr, ddr-segmentation, odir, deepdrid, "
    "messidor-2, fgadr, retinal-lesions, maples, folders, labelme, coco or reviews."
)


@app.command("check")
def run_check(
    dataset: DatasetPath,
    sheet: Annotated[
        Path, Option(metavar="HTML", help="The contact sheet to write.")
    ] = DEFAULT_SHEET,
) -> None:
    """Count a data set, and look for bad files and leaks between splits."""
    from pdrscan.workflows.check import check_dataset

    report = check_dataset(dataset, sheet, report_progress)
    for error in report.errors:
        print_message(f"{report.dataset.table_path}: {error}", "red", stderr=True)
    if report.errors:
        raise Exit(EXIT_PARTIAL_FAILURE)
    print_message("No error found." if report.warnings else "No problem found.")


@app.command("import")
def run_import(
    kind: Annotated[str, Argument(metavar="KIND", help=KIND_HELP)],
    source: Annotated[
        Path,
        Argument(metavar="SOURCE", help="The makers' directory, an annotation file, or a run."),
    ],
    out: Annotated[Path, Option(metavar="DATASET", help="The data set to create or add to.")],
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Where the images are, if not in SOURCE.")
    ] = None,
    deidentify: Annotated[
        bool,
        Option("--deidentify", help="For reviews: use pseudonyms, shift dates, redact images."),
    ] = False,
    key: Annotated[
        Path | None, Option(metavar="FILE", help="The pseudonyms' key. Default: your own.")
    ] = None,
) -> None:
    """Convert a public data set, your own annotations or a run's readings."""
    from pdrscan.datasets.layout import LABELS_FILE
    from pdrscan.referrals.deidentification import IDENTIFIERS_NOTICE, get_default_key_path
    from pdrscan.workflows.import_dataset import import_dataset

    summary = import_dataset(
        kind, source, out, images=images, deidentify=deidentify, key=key, progress=report_progress
    )
    for error in summary.errors[:MAX_LISTED_ERRORS]:
        print_message(error, "red", stderr=True)
    print_message(f"Imported {summary.added_count} into {out / LABELS_FILE}")
    if summary.existing_count:
        print_message(f"Merged {summary.existing_count} images that were already there.")
    if deidentify:
        print_message(f"Pseudonyms come from {key or get_default_key_path()}; do not share it.")
        print_message("Text on the retina itself is not removed: look through the images.")
    elif kind.lower() == "reviews":
        print_message(IDENTIFIERS_NOTICE, "yellow")
    if summary.errors:
        print_message(f"Left out {len(summary.errors)} images.", "red", stderr=True)
        raise Exit(EXIT_PARTIAL_FAILURE)
