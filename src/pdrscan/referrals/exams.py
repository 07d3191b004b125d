"""Exams: the images of one patient on one date, with graders' decisions applied."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pdrscan.core.annotations import (
    MIN_REFERABLE_GRADE,
    PDR_GRADE,
    UNGRADABLE,
    Decision,
    Reading,
    get_standing_decision,
)
from pdrscan.core.labels import Category
from pdrscan.core.result import Flag, Result
from pdrscan.screening.identity import Identity

UNJUDGED_FLAGS = (Flag.ERROR, Flag.UNGRADABLE)
FLAGS_BY_CATEGORY: dict[str, Flag] = {
    Category.ACTIVE_NV: Flag.URGENT,
    Category.PAST_NV: Flag.REVIEW,
    Category.AMBIGUOUS: Flag.REVIEW,
    Category.NO_NV: Flag.NO_PDR_FOUND,
    UNGRADABLE: Flag.UNGRADABLE,
}
_NO_IDENTITY = Identity()


@dataclass(frozen=True, kw_only=True)
class ExamImage:
    """One screened image, with the graders' standing decision in place of the model's.

    Attributes:
        result: The model's result, with patient, eye and date.
        sha256: The content hash, which readings follow.
        key: The image's key in the run.
        path: The absolute path.
        files: The files written for the image, relative to the run directory.
        readings: All its readings, oldest first.
        identity: What is ambiguous about its patient.
    """

    result: Result
    sha256: str = ""
    key: str = ""
    path: str = ""
    files: Sequence[str] = field(default=(), repr=False)
    readings: Sequence[Reading] = field(default=(), repr=False)
    identity: Identity = field(default=_NO_IDENTITY, repr=False)

    @cached_property
    def decision(self) -> Decision | None:
        """The graders' standing decision, or None if there is none."""
        return get_standing_decision(self.readings) if self.readings else None

    @cached_property
    def flag(self) -> Flag:
        """The verdict on PDR. A dispute is `review`, unless model and a grader say `urgent`."""
        model_flag = self.result.flag
        if (decision := self.decision) is None:
            return model_flag
        if not decision.is_disputed:
            return _convert_to_flag(decision.category, decision.grade) or model_flag
        grader_flags = {_convert_to_flag(item.category, item.grade) for item in decision.readings}
        is_urgent = model_flag == Flag.URGENT and Flag.URGENT in grader_flags
        return Flag.URGENT if is_urgent else Flag.REVIEW

    @property
    def grade(self) -> int | None:
        """The ICDR grade: the graders', else the model's unless their class contradicts it."""
        model_grade = self.result.grade
        if (decision := self.decision) is None:
            return model_grade
        if decision.is_disputed or decision.category == UNGRADABLE:
            return None
        if decision.grade is not None:
            return decision.grade
        return None if model_grade == PDR_GRADE else model_grade

    @property
    def is_gradable(self) -> bool:
        """Whether the model or a grader could judge the image."""
        return self.flag not in UNJUDGED_FLAGS

    @property
    def has_grader_grade(self) -> bool:
        """Whether graders agree on a grade, which then decides `is_referable`."""
        decision = self.decision
        return decision is not None and not decision.is_disputed and decision.grade is not None

    @property
    def is_referable(self) -> bool | None:
        """Whether retinopathy is ICDR grade 2 or above; None if that was not assessed.

        The class `no_nv` does not exclude severe non-proliferative disease, so the model's
        verdict stands until a grader sets a grade.
        """
        if not self.has_grader_grade:
            if not self.is_gradable:
                return None
            if self.result.is_referable is not None:
                return self.result.is_referable
        return None if self.grade is None else self.grade >= MIN_REFERABLE_GRADE

    @cached_property
    def sort_key(self) -> tuple[int, bool, float, str]:
        """A key that sorts the most urgent image first."""
        result = self.result
        return self.flag.rank, not self.is_referable, -(result.p_pdr or 0.0), result.image


@dataclass(frozen=True, kw_only=True)
class Exam:
    """One patient on one date.

    Attributes:
        patient: The patient id. If "", the exam is a single image with no patient.
        date: The date in ISO 8601, or "" if unknown.
        images: The images, most urgent first. Empty for a listed patient with no image.
    """

    patient: str
    date: str
    images: tuple[ExamImage, ...]

    def get_images(self, eye: str) -> list[ExamImage]:
        """Return the images of `eye` (`left`, `right`, or "" for unknown), most urgent first."""
        return [image for image in self.images if image.result.eye == eye]

    def get_deciding_image(self, eye: str) -> ExamImage | None:
        """Return the most urgent gradable image of `eye`, else an ungradable one, else None."""
        images = self.get_images(eye)
        return next((image for image in images if image.is_gradable), next(iter(images), None))

    def get_flag(self, eye: str) -> Flag | None:
        """Return the flag of `eye`, or None if it has no image."""
        image = self.get_deciding_image(eye)
        return image.flag if image else None

    def get_grade(self, eye: str) -> int | None:
        """Return the highest ICDR grade of `eye`, or None if no image has a grade."""
        grades = (image.grade for image in self.get_images(eye))
        return max((grade for grade in grades if grade is not None), default=None)


def group_into_exams(patient: str, images: Sequence[ExamImage]) -> list[Exam]:
    """Return the exams of one patient's `images`: the undated one, then the others by date."""
    images_by_date: dict[str, list[ExamImage]] = {}
    for image in sorted(images, key=lambda image: image.sort_key):
        images_by_date.setdefault(image.result.date, []).append(image)
    return [
        Exam(patient=patient, date=date, images=tuple(images_by_date[date]))
        for date in sorted(images_by_date)
    ]


def _convert_to_flag(category: str, grade: int | None) -> Flag | None:
    if grade == PDR_GRADE and category != Category.PAST_NV:
        return Flag.URGENT
    return FLAGS_BY_CATEGORY.get(category)
