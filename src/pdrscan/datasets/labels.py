"""Rows of a label table. A blank cell means unknown, never "no"."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pdrscan.core.annotations import MaskOrigin
from pdrscan.core.labels import (
    CATEGORIES,
    GRADES,
    IS_PDR,
    PDR_CATEGORIES,
    Category,
    ImageType,
    Laterality,
    Split,
    format_yes_no,
)
from pdrscan.datasets.lesion_names import normalize_lesion_name
from pdrscan.screening.filenames import parse_eye
from pdrscan.utils.tables import TableRow, normalize_name

# `1,200` does not match: the comma could be a decimal or a thousands separator.
UNAMBIGUOUS_NUMBER = re.compile(r"-?\d+([.,](?!\d{3}$)\d+)?([eE][+-]?\d{1,2})?")
# One entry of the `masks_by` column, such as `nv: drawn by Ada`.
MASK_ORIGIN_ENTRY = re.compile(rf"(?:^|; )([\w -]+): ({'|'.join(MaskOrigin)}) by ([^;]*)")

YES_NO_VALUES = {
    **dict.fromkeys(("yes", "y", "true", "1"), "yes"),
    **dict.fromkeys(("no", "n", "false", "0"), "no"),
}
ACCEPTED_VALUES: dict[str, Mapping[str, str]] = {
    "pdr": YES_NO_VALUES,
    "gradable": YES_NO_VALUES,
    "grade": {
        grade + decimals: grade for grade in GRADES for decimals in ("", ".0", ",0", ".00", ",00")
    },
    "field": {name: name for name in (ImageType.STANDARD, ImageType.WIDE_FIELD)},
    "split": {split: split for split in Split}
    | {"training": Split.TRAIN, "validation": Split.VAL, "valid": Split.VAL, "testing": Split.TEST},
}


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One image with its labels.

    Attributes:
        line: The line number in the table.
        image: The `image` cell, with forward slashes.
        patient: The patient id, or `image` if the row has none, so that it always groups rows.
        split: The stated or assigned split; blank only until the data set is opened.
        has_pdr: From `pdr`, else `category`, else `grade`. None if unlabelled.
        annotated_lesions: The `outlined` cell. None if the table has no such column.
        accepted_lesions: Lesions whose mask is only the model's outline, accepted unchanged.
        cells: Every cell of the row as typed, by normalized column name.
    """

    line: int
    image: str
    path: Path
    patient: str
    eye: Laterality | Literal[""]
    source: str
    split: Split | Literal[""]
    grade: str
    has_pdr: bool | None
    category: str
    label_by: str
    is_gradable: bool | None
    image_type: ImageType | None
    annotated_lesions: frozenset[str] | None
    accepted_lesions: frozenset[str]
    disc_center: tuple[float, float] | None
    cells: Mapping[str, str] = field(compare=False, repr=False)

    @property
    def is_wide_field(self) -> bool:
        return self.image_type == ImageType.WIDE_FIELD

    @property
    def has_patient_id(self) -> bool:
        """Whether the table names a patient, and not merely the image again."""
        # Version-1 imports wrote the image's name for an unknown patient.
        is_image_name = "/" in self.patient and self.image.startswith(f"images/{self.patient}.")
        return self.patient != self.image and not is_image_name

    @property
    def has_stated_split(self) -> bool:
        """Whether the row's own `split` cell gave the split."""
        return bool(self.cells.get("split"))

    def get_label_cells(self) -> dict[str, str]:
        """Return the label columns of `labels.csv`, as text."""
        return {
            "split": self.split,
            "source": self.source,
            "grade": self.grade,
            "pdr": format_yes_no(self.has_pdr),
            "category": self.category,
            "gradable": format_yes_no(self.is_gradable),
            "field": self.image_type or "",
        }

    def get_label_values(self) -> tuple[str, ...]:
        """Return every value that affects classifier training, for cache keys."""
        return tuple(self.get_label_cells().values())

    def get_candidate_classes(self, classes: tuple[str, ...]) -> tuple[bool, ...]:
        """Return, for each of `classes`, whether the labels allow it."""
        if self.category:
            return tuple(name == self.category for name in classes)
        if self.has_pdr is not None and classes == CATEGORIES:
            return tuple(is_pdr == self.has_pdr for is_pdr in IS_PDR)
        return (True,) * len(classes)


def parse_sample(row: TableRow, root: Path) -> Sample:
    """Parse one row of a label table.

    Args:
        row: The row.
        root: The directory that `image` is relative to.

    Returns:
        The sample, with a blank split if the row states none.

    Raises:
        ValueError: A cell has an invalid value, or two labels contradict each other.
    """
    image = row["image"].replace("\\", "/")
    if not image:
        raise ValueError("image is blank")
    values = {column: _parse_choice(row, column) for column in ACCEPTED_VALUES}
    category = normalize_name(row["category"])
    return Sample(
        line=row.line,
        image=image,
        path=root / image,
        patient=row["patient"] or image,
        eye=parse_eye(row["eye"]) or "",
        source=row["source"],
        split=Split(values["split"]) if values["split"] else "",
        grade=values["grade"],
        has_pdr=_resolve_pdr(values["pdr"], values["grade"], category),
        category=category,
        label_by=normalize_name(row["label_by"]),
        is_gradable=_parse_yes_no(values["gradable"]),
        image_type=ImageType(values["field"]) if values["field"] else None,
        annotated_lesions=parse_lesions(row["outlined"]) if "outlined" in row.cells else None,
        accepted_lesions=_parse_accepted_lesions(row["masks_by"]),
        disc_center=_parse_disc_center(row["disc_x"], row["disc_y"]),
        cells=row.cells,
    )


def parse_lesions(cell: str) -> frozenset[str]:
    """Return the normalized lesion names in an `outlined` cell."""
    return frozenset(map(normalize_lesion_name, re.findall(r"[^\s,;]+", cell)))


def _parse_choice(row: TableRow, column: str) -> str:
    value = row[column].lower()
    if value and value not in ACCEPTED_VALUES[column]:
        expected = ", ".join(dict.fromkeys(ACCEPTED_VALUES[column].values()))
        raise ValueError(f"{column} must be one of {expected} or blank, not '{row[column]}'")
    return ACCEPTED_VALUES[column].get(value, "")


def _parse_yes_no(cell: str) -> bool | None:
    return cell == "yes" if cell else None


def _resolve_pdr(pdr: str, grade: str, category: str) -> bool | None:
    implications = {}  # whether each label implies PDR
    if pdr:
        implications[f"pdr '{pdr}'"] = pdr == "yes"
    if category in CATEGORIES:
        implications[f"category '{category}'"] = category in PDR_CATEGORIES
    if grade and category != Category.AMBIGUOUS:  # which is consistent with every grade
        implications[f"grade '{grade}'"] = grade == GRADES[-1]
    if not implications:
        return None
    first_label, has_pdr = next(iter(implications.items()))
    for label, implies_pdr in implications.items():
        if implies_pdr != has_pdr:
            raise ValueError(f"{first_label} contradicts {label}; correct or clear one of them")
    return has_pdr


def _parse_accepted_lesions(masks_by: str) -> frozenset[str]:
    origins = defaultdict(set)
    for lesion, origin, _ in MASK_ORIGIN_ENTRY.findall(masks_by):
        origins[normalize_lesion_name(lesion)].add(origin)
    # Another grader's "found absent" only turns the accepted outline into ignored pixels.
    return frozenset(
        lesion
        for lesion, values in origins.items()
        if values - {MaskOrigin.ABSENT} == {MaskOrigin.ACCEPTED}
    )


def _parse_disc_center(x: str, y: str) -> tuple[float, float] | None:
    if not x and not y:
        return None
    if not (UNAMBIGUOUS_NUMBER.fullmatch(x) and UNAMBIGUOUS_NUMBER.fullmatch(y)):
        raise ValueError(f"disc_x and disc_y must be like 1200 or 1200.5, not '{x}' and '{y}'")
    return float(x.replace(",", ".")), float(y.replace(",", "."))
