"""Errors that a user can act on. Each message names the file and the cause."""

from pathlib import Path


class PdrscanError(Exception):
    """Base class: the command line prints these without a traceback."""


class ImageReadError(PdrscanError):
    """An image cannot be read."""

    def __init__(self, cause: str, path: Path | None = None):
        super().__init__(f"{path}: {cause}" if path else cause)
        self.cause = cause


class NotAnImageError(ImageReadError):
    """A file is not an image."""


class TableError(PdrscanError):
    """A table cannot be parsed."""


class DatasetError(PdrscanError):
    """A data set violates the layout."""


class ModelError(PdrscanError):
    """A model directory is missing, damaged or unsuitable for the task."""


class RunError(PdrscanError):
    """A run directory cannot be read or written."""


class OutputConflictError(PdrscanError):
    """An output path holds a file that the command does not own."""


class DirectoryLockedError(PdrscanError):
    """Another process is writing the directory."""


class RecipeError(PdrscanError):
    """A training recipe is missing or invalid."""
