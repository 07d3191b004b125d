"""`pdrscan demo`."""

from pathlib import Path

from pdrscan.cli.console import report_progress
from pdrscan.cli.options import OutputDirectory
from pdrscan.cli.screen import print_run_summary


def demo(out: OutputDirectory = Path("demo")) -> None:
    """Turn a made-up camera export and patient list into a referral list."""
    from pdrscan.workflows.demo import run_demo

    print_run_summary(run_demo(out, report_progress))
