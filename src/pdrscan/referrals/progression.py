"""The change between two exams of one patient.

The model's results differ between two images of an unchanged eye, so a change is reported only
beyond that variation. Where neither a change nor stability is certain, there is no answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from pdrscan.core.annotations import PDR_GRADE
from pdrscan.core.result import Flag
from pdrscan.referrals.exams import Exam, ExamImage

LIKELY_PDR_PROBABILITY = 0.5
UNLIKELY_PDR_PROBABILITY = 0.2
MIN_PROBABILITY_DIFFERENCE = 0.5
MIN_ESTIMATED_GRADE_DIFFERENCE = 2
MIN_NV_AREA_RATIO = 2.0
MIN_NV_AREA_DIFFERENCE = 1.0  # percent of the field of view


class Change(StrEnum):
    """How an exam compares with the patient's previous one."""

    NEW_PDR = "new_pdr"
    WORSE = "worse"
    STABLE = "stable"
    BETTER = "better"


@dataclass(frozen=True, kw_only=True)
class _EyeState:
    """The worst findings among the gradable images of one eye at one exam."""

    flag: Flag
    is_flag_from_grader: bool
    grade: int | None
    is_grade_from_grader: bool
    has_pdr: bool | None  # None: flagged, but on weak evidence
    is_referable: bool
    # The model's values, whoever decided the flag.
    p_pdr: float
    p_active_nv: float
    nv_area: float


def assess_change(previous_exam: Exam, exam: Exam) -> Change | None:
    """Compare two exams of one patient, eye by eye. Images of an unknown eye form a third group.

    Args:
        previous_exam: The earlier exam.
        exam: The later exam.

    Returns:
        `new_pdr` or `worse` if that holds for either eye; `better` or `stable` only if every
        imaged eye can be compared; otherwise None.
    """
    eyes = {image.result.eye for image in (*previous_exam.images, *exam.images)}
    changes = {
        _compare_eye(
            _summarize_eye(previous_exam.get_images(eye)), _summarize_eye(exam.get_images(eye))
        )
        for eye in eyes
    }
    precedence = (Change.NEW_PDR, Change.WORSE, None, Change.BETTER, Change.STABLE)
    return next((change for change in precedence if change in changes), None)


def _summarize_eye(all_images: Sequence[ExamImage]) -> _EyeState | None:
    images = [image for image in all_images if image.is_gradable]
    if not images or any(image.decision and image.decision.is_disputed for image in images):
        return None
    flag = min((image.flag for image in images), key=lambda flag: flag.rank)
    worst_images = [image for image in images if image.flag == flag]
    grade = max((image.grade for image in images if image.grade is not None), default=None)
    pdr_states = {_infer_pdr(image) for image in images}
    return _EyeState(
        flag=flag,
        is_flag_from_grader=any(image.decision for image in worst_images),
        grade=grade,
        is_grade_from_grader=any(
            image.has_grader_grade for image in images if image.grade == grade
        ),
        has_pdr=next(state for state in (True, None, False) if state in pdr_states),
        is_referable=any(image.is_referable for image in images),
        p_pdr=max(image.result.p_pdr or 0 for image in worst_images),
        p_active_nv=max(image.result.p_active_nv or 0 for image in worst_images),
        nv_area=max(image.result.nv_area or 0 for image in worst_images),
    )


def _infer_pdr(image: ExamImage) -> bool | None:
    if image.flag == Flag.NO_PDR_FOUND:
        return False
    if image.decision:
        return True if image.grade == PDR_GRADE else None
    result = image.result
    is_likely = (result.p_pdr or 0) >= LIKELY_PDR_PROBABILITY
    # A small outline at a low `p_pdr` can appear or vanish when an image is merely re-saved.
    has_urgent_nv = image.flag == Flag.URGENT and (result.nv_area or 0) >= MIN_NV_AREA_DIFFERENCE
    return True if is_likely or has_urgent_nv else None


def _compare_eye(previous: _EyeState | None, current: _EyeState | None) -> Change | None:
    if previous is None or current is None:
        return None
    if _is_onset(previous, current):
        return Change.NEW_PDR
    if _is_more_severe(current, previous):
        return Change.WORSE
    if _is_onset(current, previous) or _is_more_severe(previous, current):
        # PDR that a grader saw and the model does not is more probably missed than gone.
        is_unconfirmed = previous.is_flag_from_grader and not current.is_flag_from_grader
        return None if previous.has_pdr and is_unconfirmed else Change.BETTER
    return Change.STABLE if _is_equivalent(previous, current) else None


def _is_onset(before: _EyeState, after: _EyeState) -> bool:
    """Return whether `after` has PDR and `before` has not."""
    if not after.has_pdr or before.has_pdr:
        return False
    if before.has_pdr is False:
        return True
    # Severe non-proliferative disease often has the flag `review`; strong evidence must follow it.
    was_unlikely = (
        before.grade is not None
        if before.is_flag_from_grader
        else before.p_pdr < UNLIKELY_PDR_PROBABILITY
    )
    is_certain = after.is_flag_from_grader or (
        after.nv_area > 0 and after.p_pdr >= LIKELY_PDR_PROBABILITY
    )
    return was_unlikely and is_certain


def _is_more_severe(first: _EyeState, second: _EyeState) -> bool:
    if first.has_pdr and second.has_pdr:
        return _is_more_active(first, second)
    if first.has_pdr or second.has_pdr or first.grade is None or second.grade is None:
        return False
    if first.flag.rank > second.flag.rank:
        return False
    if first.is_grade_from_grader and second.is_grade_from_grader:
        return first.grade > second.grade
    return first.grade - second.grade >= MIN_ESTIMATED_GRADE_DIFFERENCE


def _is_more_active(first: _EyeState, second: _EyeState) -> bool:
    """Return whether the PDR of `first` is active where that of `second` is not, or far larger."""
    if first.flag != Flag.URGENT:
        return False
    if second.flag == Flag.REVIEW:
        second_p_active_nv = 0 if second.is_flag_from_grader else second.p_active_nv
        is_more_probable = first.p_active_nv - second_p_active_nv >= MIN_PROBABILITY_DIFFERENCE
        return first.is_flag_from_grader or (first.nv_area > 0 and is_more_probable)
    if first.is_flag_from_grader or second.is_flag_from_grader or not second.nv_area:
        return False
    min_area = max(second.nv_area * MIN_NV_AREA_RATIO, second.nv_area + MIN_NV_AREA_DIFFERENCE)
    return first.nv_area >= min_area


def _is_equivalent(first: _EyeState, second: _EyeState) -> bool:
    if (first.flag, first.has_pdr) != (second.flag, second.has_pdr):
        return False
    if first.has_pdr:
        return abs(first.nv_area - second.nv_area) < MIN_NV_AREA_DIFFERENCE
    if first.is_referable or second.is_referable:
        return (first.is_referable, first.grade) == (second.is_referable, second.grade)
    return True
