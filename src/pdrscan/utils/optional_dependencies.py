"""Reporting of missing optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from pdrscan.core.errors import PdrscanError


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into a `PdrscanError` that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PdrscanError(
            f"this command needs the '{extra}' extra ({error.name} is missing). "
            f"In a checkout of pdrscan, run: pip install '.[{extra}]'"
        ) from error
