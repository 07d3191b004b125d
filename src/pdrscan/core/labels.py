"""Label vocabularies. The enum values are stored in tables and in `model.json`."""

from enum import StrEnum


class Category(StrEnum):
    """The paper's four classes, in the order of the classifier's outputs."""

    NO_NV = "no_nv"
    PAST_NV = "past_nv"
    AMBIGUOUS = "ambiguous"
    ACTIVE_NV = "active_nv"


class Lesion(StrEnum):
    """Segmenter outputs that screening interprets. A data set may name others, as plain `str`."""

    NV = "nv"
    FIBROUS = "fibrous"
    PRERETINAL_HAEMORRHAGE = "preretinal_haemorrhage"
    LASER = "laser"
    DISC = "disc"


class Laterality(StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


class QualityDefect(StrEnum):
    """Causes of an ungradable image, in the order of the classifier's outputs."""

    BLURRED = "blurred"
    DARK = "dark"
    ARTEFACT = "artefact"
    NO_MACULA = "no_macula"


class ImageType(StrEnum):
    """Image types, in the order of the classifier's outputs. Only `STANDARD` is screened."""

    STANDARD = "standard"
    WIDE_FIELD = "wide"
    OTHER = "other"
    MONOCHROME = "monochrome"
    FALSE_COLOR = "false_color"
    FILTERED = "filtered"
    COMPOSITE = "composite"
    EXTERNAL_EYE = "external_eye"


CATEGORIES: tuple[str, ...] = tuple(Category)
PDR_CATEGORIES = (Category.PAST_NV, Category.ACTIVE_NV)
IS_PDR = tuple(category in PDR_CATEGORIES for category in Category)
GRADES = ("0", "1", "2", "3", "4")
REFERABLE_GRADES = GRADES[2:]
PDR_SIGNS = frozenset({Lesion.NV, Lesion.FIBROUS, Lesion.PRERETINAL_HAEMORRHAGE, Lesion.LASER})
# Weakly supervised segmenter outputs: the evidence that the grade is at least 1, 2, 3 or 4.
EVIDENCE_MAPS = tuple(f"grade_{grade}_evidence" for grade in GRADES[1:])
SPLITS = tuple(Split)
QUALITY_DEFECTS = tuple(QualityDefect)
IMAGE_TYPES = tuple(ImageType)

LESION_DISPLAY_NAMES: dict[str, str] = {
    Lesion.NV: "new vessels",
    Lesion.FIBROUS: "fibrous tissue",
    Lesion.PRERETINAL_HAEMORRHAGE: "preretinal blood",
    Lesion.LASER: "laser scars",
}


def get_lesion_display_name(lesion: str) -> str:
    return LESION_DISPLAY_NAMES.get(lesion, lesion.replace("_", " "))


def format_yes_no(value: bool | None) -> str:
    """Return the table cell for `value`: `yes`, `no`, or blank for None."""
    return {True: "yes", False: "no", None: ""}[value]
