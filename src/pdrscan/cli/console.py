"""Terminal output: messages, progress bars and exit statuses."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

EXIT_PARTIAL_FAILURE = 1
EXIT_FATAL_ERROR = 2
LOG_INTERVAL_SECONDS = 30
# File names are printed, and must not inject terminal control sequences.
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# By flag or outcome.
STYLES = {
    "urgent": "bold red",
    "review": "yellow",
    "refer": "yellow",
    "error": "magenta",
    "unassigned": "magenta",
    "ungradable": "blue",
    "retake": "blue",
}


@cache
def get_console(stderr: bool) -> Console:
    """Return the console of standard error or of standard output."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_message(text: str, style: str | None = None, stderr: bool = False) -> None:
    """Print `text` in the Rich `style`, to standard error if `stderr`."""
    get_console(stderr).print(UNPRINTABLE.sub("?", text), style=style)


class ConsoleHandler(logging.Handler):
    """Prints warnings to standard error, and other log records to standard output."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        print_message(record.getMessage(), "yellow" if is_warning else None, stderr=is_warning)


def report_progress[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items`, with a progress bar on a terminal and periodic log lines elsewhere."""
    console = get_console(True)
    if console.is_terminal:
        from rich import progress

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        with progress.Progress(*columns, console=console, transient=True) as bar:
            yield from bar.track(items, total, description=description)
        return
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items):
        if time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
            print_message(f"{description}: {completed_count}/{total}", stderr=True)
            last_log_time = time.monotonic()
        yield item
