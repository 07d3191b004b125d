"""The interface through which workflows report progress."""

from collections.abc import Iterable
from typing import Protocol


class ProgressReporter(Protocol):
    """Wraps an iterable of `total` items, and reports progress as it is consumed."""

    def __call__[Item](
        self, items: Iterable[Item], description: str, total: int
    ) -> Iterable[Item]: ...


def disable_progress[Item](items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    """Return `items` and report nothing."""
    return items
