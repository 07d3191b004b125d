"""The unit that every reader yields: one image with its labels and masks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pdrscan.core.arrays import MaskImage
from pdrscan.datasets.labels import ACCEPTED_VALUES
from pdrscan.datasets.masks import read_mask

type MaskLoader = Callable[[], MaskImage]
# For each known lesion, the masks whose union it is. An empty list means that it is absent.
type LesionMasks = dict[str, list[MaskLoader]]

UNGRADABLE_GRADE = "5"  # in DDR and DeepDRiD


@dataclass(kw_only=True)
class ImportItem:
    """One image to import.

    Attributes:
        path: The source file, which messages name.
        name: The preferred path below `images/`, without a suffix.
        cells: Cells of its row in the label table.
        load_content: Returns the image file's content, where that is not the content of `path`.
        suffix: The suffix of that content.
    """

    path: Path
    name: str
    cells: dict[str, str] = field(default_factory=dict)
    masks: LesionMasks = field(default_factory=dict)
    load_content: Callable[[], bytes] | None = None
    suffix: str | None = None


def create_mask_loaders(path: Path | None) -> list[MaskLoader]:
    """Return the loaders of a lesion that has the mask file `path`, or is absent if None."""
    return [partial(read_mask, path)] if path else []


def create_grade_cells(grade: str) -> dict[str, str]:
    """Return the cells for a grade on a scale where 5 means ungradable."""
    return {"gradable": "no"} if grade == UNGRADABLE_GRADE else {"grade": grade}


def create_split_cells(names: Iterable[str]) -> dict[str, str]:
    """Return the `split` cell for the last of `names` that spells a split, if any does."""
    splits = list(filter(None, (ACCEPTED_VALUES["split"].get(name.lower()) for name in names)))
    return {"split": splits[-1]} if splits else {}
