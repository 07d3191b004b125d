"""Graders' readings, and the rules that derive one decision for an image from them.

The functions take the readings of one image, oldest first, including superseded ones.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from pdrscan.core.labels import PDR_CATEGORIES, Category, Lesion
from pdrscan.core.schema import FrozenModel

UNGRADABLE = "ungradable"
MIN_REFERABLE_GRADE = 2
PDR_GRADE = 4
# The ICDR grades that are consistent with each class. "" means that no class is chosen yet.
ALLOWED_GRADES: dict[str, tuple[int, ...]] = {
    "": (0, 1, 2, 3, 4),
    Category.NO_NV: (0, 1, 2, 3),
    Category.PAST_NV: (4,),
    Category.AMBIGUOUS: (0, 1, 2, 3, 4),
    Category.ACTIVE_NV: (4,),
    UNGRADABLE: (),
}

type GraderName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)
]
type LesionName = Annotated[str, StringConstraints(pattern=r"^\w[\w -]*$")]
type Coordinate = Annotated[float, Field(gt=-1e5, lt=1e5)]
type Ring = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1)]


class ReadingMode(StrEnum):
    """What the grader saw: the model's result, only the image, or other graders' readings too."""

    ASSISTED = "assisted"
    BLIND = "blind"
    ADJUDICATING = "adjudicating"


class MaskOrigin(StrEnum):
    """How a grader's mask came about. The values appear in the `masks_by` column of an export."""

    ACCEPTED = "model outline accepted"
    CORRECTED = "model outline corrected"
    DRAWN = "drawn"
    ABSENT = "found absent"


class Shape(FrozenModel):
    """A polygon or stroke, in pixels of the upright image. Tool `model` is a model's outline."""

    tool: Literal["model", "polygon", "brush", "eraser"]
    rings: list[Ring] = Field(min_length=1)
    radius: float = Field(default=0, ge=0, le=5000)


class Annotation(FrozenModel):
    """What a grader enters for one image.

    Attributes:
        category: The class, or "" if none is chosen.
        grade: The ICDR grade, or None if none is chosen.
        masks: Shapes by lesion, only for lesions that the grader drew or accepted. An empty list
            means that the lesion is absent.
    """

    grader: GraderName
    mode: ReadingMode
    category: Literal["no_nv", "past_nv", "ambiguous", "active_nv", "ungradable", ""]
    grade: int | None = None
    comment: str = Field(default="", max_length=2000)
    masks: dict[LesionName, list[Shape]] = {}

    @model_validator(mode="after")
    def _check_grade(self) -> Self:
        allowed_grades = ALLOWED_GRADES[self.category]
        if self.grade is not None and self.grade not in allowed_grades:
            raise ValueError(
                f"grade must be one of {list(allowed_grades)} for category {self.category!r}; "
                f"got {self.grade}"
            )
        return self

    @property
    def is_withdrawal(self) -> bool:
        """Whether this annotation is empty, and so only cancels the grader's previous one."""
        return not (self.category or self.comment or self.masks) and self.grade is None


class Reading(Annotation):
    """A stored annotation, with the image's metadata, so that an export needs no run database."""

    id: int = 0
    at: str
    key: str
    path: str
    sha256: str
    width: int
    height: int
    patient: str
    eye: str
    model_sha256: str


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The graders' decision on one image.

    Attributes:
        category: The agreed class; "" if disputed, or if only a grade was chosen.
        grade: The highest ICDR grade chosen or implied by a PDR class; None if there is none.
        is_disputed: Whether the classes differ, or the grades differ on referable retinopathy.
        readings: The readings that make up the decision, oldest first.
    """

    category: str
    grade: int | None
    is_disputed: bool
    readings: tuple[Reading, ...]

    @property
    def graders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(reading.grader for reading in self.readings))


def get_standing_decision(readings: Sequence[Reading]) -> Decision | None:
    """Return the decision that replaces the model's for an image.

    Args:
        readings: The image's readings, oldest first.

    Returns:
        The decision, or None if no reading with a class or grade stands.
    """
    decisive_readings = tuple(
        reading
        for reading in get_authoritative_readings(readings)
        if reading.category or reading.grade is not None
    )
    if not decisive_readings:
        return None
    categories = {reading.category for reading in decisive_readings} - {""}
    grades = _collect_grades(decisive_readings)
    is_disputed = len(categories) > 1 or len({grade >= MIN_REFERABLE_GRADE for grade in grades}) > 1
    category = "" if is_disputed else next(iter(categories), "")
    if category and not grades:  # An adjudication by class alone keeps the upheld graders' grades.
        latest_readings = get_latest_readings(readings)
        grades = _collect_grades(item for item in latest_readings if item.category == category)
    return Decision(
        category=category,
        grade=max(grades, default=None),
        is_disputed=is_disputed,
        readings=decisive_readings,
    )


def has_disagreement(readings: Sequence[Reading]) -> bool:
    """Return whether the image's readings are in a dispute that no adjudication has settled."""
    decision = get_standing_decision(readings)
    return decision is not None and decision.is_disputed


def get_latest_readings(readings: Iterable[Reading]) -> list[Reading]:
    """Return each grader's current reading and the current adjudication.

    An assisted reading starts from the grader's current one, so it always supersedes it. A blind
    reading starts empty, so it supersedes an assisted one only once it has a class.

    Args:
        readings: The image's readings, oldest first.

    Returns:
        At most one reading per grader and one adjudication, oldest first, without withdrawals.
    """
    current_readings: dict[str | None, Reading] = {}
    for reading in _get_latest_per_mode(readings):
        reader_key = _get_reader_key(reading.grader, reading.mode)
        is_undecided_blind = reading.mode == ReadingMode.BLIND and not reading.category
        if is_undecided_blind and reader_key in current_readings:
            continue
        current_readings.pop(reader_key, None)
        if not reading.is_withdrawal:
            current_readings[reader_key] = reading
    return list(current_readings.values())


def get_authoritative_readings(readings: Sequence[Reading]) -> list[Reading]:
    """Return the readings that decide an image's class and grade.

    Args:
        readings: The image's readings, oldest first.

    Returns:
        Each grader's current reading. If an adjudicator chose a class: the adjudication, and any
        later reading whose class or grade the adjudicator cannot have seen.
    """
    latest_readings = get_latest_readings(readings)
    adjudication = find_grader_reading(readings, "", ReadingMode.ADJUDICATING)
    if adjudication is None or not adjudication.category:
        return latest_readings
    adjudication_index = max(index for index, item in enumerate(readings) if item is adjudication)
    adjudicated_choices = {
        _get_choice(reading) for reading in get_latest_readings(readings[:adjudication_index])
    }
    return [
        reading
        for reading in latest_readings
        if reading is adjudication or _get_choice(reading) not in adjudicated_choices
    ]


def get_authoritative_masks(readings: Sequence[Reading]) -> dict[str, list[Reading]]:
    """Return, for each lesion, the readings whose masks of it count.

    The adjudicator's mask counts alone. Without one, the masks of the graders who are not
    overruled count. An overruled grader's mask counts only where nobody else outlined the lesion,
    and never for NV, on which the class depends.

    Args:
        readings: The image's readings, oldest first.

    Returns:
        Readings by lesion name, in alphabetical order. Empty if the image is in dispute.
    """
    decision = get_standing_decision(readings)
    if decision and decision.is_disputed:
        return {}
    upheld_categories = {"", decision.category if decision else ""}
    latest_readings = get_latest_readings(readings)
    readings_by_lesion = {}
    for lesion in sorted({lesion for reading in latest_readings for lesion in reading.masks}):
        candidates = [reading for reading in latest_readings if lesion in reading.masks]
        adjudicated = [item for item in candidates if item.mode == ReadingMode.ADJUDICATING]
        upheld = [item for item in candidates if item.category in upheld_categories]
        if selected := adjudicated or upheld or ([] if lesion == Lesion.NV else candidates):
            readings_by_lesion[lesion] = selected
    return readings_by_lesion


def find_grader_reading(
    readings: Sequence[Reading], grader: str, mode: ReadingMode
) -> Reading | None:
    """Return the reading that `grader` sees and replaces when reading in `mode`.

    Args:
        readings: The image's readings, oldest first.
        grader: The grader's name, in any letter case. All adjudicators share one reading.
        mode: In blind mode only a blind reading is returned, since an assisted one may contain
            the model's outlines.

    Returns:
        The reading, or None if there is none or it is withdrawn.
    """
    if mode == ReadingMode.BLIND:
        readings = [reading for reading in readings if reading.mode == mode]
    reader_key = _get_reader_key(grader, mode)
    for reading in get_latest_readings(readings):
        if _get_reader_key(reading.grader, reading.mode) == reader_key:
            return reading
    return None


def get_mask_origin(shapes: Sequence[Shape]) -> MaskOrigin:
    """Return how the mask that `shapes` form came about."""
    tools = {shape.tool for shape in shapes}
    if "model" in tools:
        return MaskOrigin.ACCEPTED if len(tools) == 1 else MaskOrigin.CORRECTED
    return MaskOrigin.DRAWN if tools else MaskOrigin.ABSENT


def _get_latest_per_mode(readings: Iterable[Reading]) -> Iterable[Reading]:
    latest_readings: dict[tuple[str | None, ReadingMode], Reading] = {}
    for reading in readings:
        key = _get_reader_key(reading.grader, reading.mode), reading.mode
        latest_readings.pop(key, None)  # Reinserting keeps the values in save order.
        latest_readings[key] = reading
    return latest_readings.values()


def _get_reader_key(grader: str, mode: ReadingMode) -> str | None:
    return None if mode == ReadingMode.ADJUDICATING else grader.casefold()


def _get_choice(reading: Reading) -> tuple[str | None, str, int | None]:
    return _get_reader_key(reading.grader, reading.mode), reading.category, reading.grade


def _collect_grades(readings: Iterable[Reading]) -> set[int]:
    grades = (PDR_GRADE if item.category in PDR_CATEGORIES else item.grade for item in readings)
    return {grade for grade in grades if grade is not None}
