"""The outcome of an exam, with its reason in plain words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from pdrscan.core.annotations import UNGRADABLE
from pdrscan.core.labels import Category, Laterality
from pdrscan.core.result import Flag
from pdrscan.referrals.exams import Exam, ExamImage
from pdrscan.referrals.progression import Change

MODEL_DECIDER = "model"
REFERRAL_COLUMNS = (
    *("patient", "date", "image_count", "outcome", "reason", "decided_by"),
    *("left_flag", "right_flag", "left_grade", "right_grade", "change"),
)
EYE_LABELS = {Laterality.RIGHT: "Right eye", Laterality.LEFT: "Left eye", "": "Unknown eye"}
CATEGORY_DESCRIPTIONS: dict[str, str] = {
    Category.ACTIVE_NV: "active new vessels",
    Category.PAST_NV: "past new vessels",
    Category.AMBIGUOUS: "possible new vessels",
    Category.NO_NV: "no new vessels",
    UNGRADABLE: "ungradable",
}


class Outcome(StrEnum):
    """What the clinic has to do about an exam. Members are in calling order."""

    URGENT = "urgent"
    REFER = "refer"
    RETAKE = "retake"
    UNASSIGNED = "unassigned"
    ROUTINE = "routine"

    @property
    def rank(self) -> int:
        """The position in calling order; 0 is the most urgent."""
        return _OUTCOME_RANKS[self]


_OUTCOME_RANKS = {outcome: rank for rank, outcome in enumerate(Outcome)}


@dataclass(frozen=True, kw_only=True)
class Referral:
    """One row of `referrals.csv`.

    Attributes:
        exam: The exam.
        outcome: What to do.
        reason: Why, in plain words.
        decided_by: The graders' names, or `model`; "" if the exam has no image.
        previous_exam: The patient's previous dated exam in the run.
        change: `new_pdr`, `worse`, `stable` or `better`; None if there is nothing to compare.
        details: The further columns of the manifest, by header.
    """

    exam: Exam
    outcome: Outcome
    reason: str
    decided_by: str
    previous_exam: Exam | None = field(default=None, repr=False)
    change: Change | None = None
    details: Mapping[str, str] = field(default_factory=dict)

    def as_row(self) -> dict[str, object]:
        """Return the cells of `referrals.csv` by column, with None for a blank."""
        exam = self.exam
        return {
            "patient": exam.patient,
            "date": exam.date,
            "image_count": len(exam.images),
            "outcome": self.outcome,
            "reason": self.reason,
            "decided_by": self.decided_by,
            "left_flag": exam.get_flag(Laterality.LEFT),
            "right_flag": exam.get_flag(Laterality.RIGHT),
            "left_grade": exam.get_grade(Laterality.LEFT),
            "right_grade": exam.get_grade(Laterality.RIGHT),
            "change": self.change,
            **self.details,
        }


@dataclass(frozen=True, slots=True)
class Finding:
    """One reason for an outcome, and the images on which it rests."""

    outcome: Outcome
    text: str
    images: Sequence[ExamImage]


def assess_exam(exam: Exam, possible_image: ExamImage | None = None) -> Finding:
    """Return the first outcome that applies to an exam, with all reasons for action.

    Args:
        exam: The exam.
        possible_image: An image outside the exam that needs action and may be this patient's.
            It keeps the exam from being `routine`.
    """
    if not exam.images:
        return Finding(Outcome.RETAKE, "On the patient list, but no image was found.", ())
    findings = [finding for eye in EYE_LABELS if (finding := _assess_eye(exam, eye))]
    if not exam.patient:
        text = f"No patient is known for {exam.images[0].result.image}."
        findings.append(Finding(Outcome.UNASSIGNED, text, exam.images))
    if possible_image:
        text = f"{possible_image.result.image} needs action and may be this patient's."
        findings.append(Finding(Outcome.UNASSIGNED, text, exam.images))
    findings.sort(key=lambda finding: finding.outcome.rank)
    findings = findings or [Finding(Outcome.ROUTINE, _describe_routine_exam(exam), exam.images)]
    outcome = findings[0].outcome
    deciding_images = [
        image for finding in findings if finding.outcome == outcome for image in finding.images
    ]
    sentences = [*(finding.text for finding in findings), *_iter_notes(exam)]
    return Finding(outcome, " ".join(dict.fromkeys(sentences)), deciding_images)


def get_image_outcome(image: ExamImage) -> Outcome:
    """Return the outcome that `image` alone calls for."""
    if image.flag == Flag.URGENT:
        return Outcome.URGENT
    if image.flag == Flag.REVIEW or image.is_referable:
        return Outcome.REFER
    return Outcome.ROUTINE if image.is_gradable else Outcome.RETAKE


def list_deciders(images: Sequence[ExamImage]) -> str:
    """Return the names of the graders who decided any of `images`, else `model`."""
    graders = _join_names(
        grader for image in images if image.decision for grader in image.decision.graders
    )
    return graders or (MODEL_DECIDER if images else "")


def _assess_eye(exam: Exam, eye: str) -> Finding | None:
    """Return why `eye` needs action, or None if it needs none."""
    label, images = EYE_LABELS[eye], exam.get_images(eye)
    if not images:
        is_missing = bool(eye and exam.patient)
        return Finding(Outcome.RETAKE, f"{label}: no image.", exam.images) if is_missing else None
    outcomes = [get_image_outcome(image) for image in images]
    outcome = min(outcomes, key=_OUTCOME_RANKS.__getitem__)
    is_superseded = Outcome.ROUTINE in outcomes or bool(exam.patient and not eye)
    if outcome == Outcome.ROUTINE or (outcome == Outcome.RETAKE and is_superseded):
        return None
    deciding_images = [
        image for image, item in zip(images, outcomes, strict=True) if item == outcome
    ]
    described_image = next((image for image in deciding_images if image.decision), None)
    description = describe_image(described_image or deciding_images[0])
    return Finding(outcome, f"{label}: {description}", deciding_images)


def describe_image(image: ExamImage) -> str:
    """Return what the graders or the model found in `image`, to follow a label and a colon."""
    decision = image.decision
    if decision and decision.is_disputed:
        opinions = (
            f"{reading.grader}: {_describe_choice(reading.category, reading.grade)}"
            for reading in decision.readings
        )
        return f"graders disagree ({'; '.join(opinions)})."
    sentences = []
    if decision:
        choice = _describe_choice(decision.category, decision.grade)
        sentences.append(f"{choice}, according to {_join_names(decision.graders)}.")
    is_referable_only = image.flag not in (Flag.URGENT, Flag.REVIEW) and image.is_referable
    if is_referable_only and not image.has_grader_grade:
        sentences.append("The model suspects referable retinopathy (ICDR grade 2 or above).")
    elif is_referable_only:
        sentences.append("That is referable retinopathy.")
    elif not decision or (not decision.category and image.flag == image.result.flag):
        sentences.append(f"Model: {image.result.reason}" if decision else image.result.reason)
    description = " ".join(sentences)
    return description if description[:2].isupper() else description[:1].lower() + description[1:]


def _describe_choice(category: str, grade: int | None) -> str:
    grade_text = "" if grade is None else f"ICDR grade {grade}"
    return ", ".join(filter(None, [CATEGORY_DESCRIPTIONS.get(category), grade_text]))


def _describe_routine_exam(exam: Exam) -> str:
    assessed_eyes = {image.result.eye for image in exam.images if image.is_referable is not None}
    if assessed_eyes.issuperset(Laterality):
        return "No PDR or referable retinopathy found in either eye."
    return "No PDR found in either eye. Other referable retinopathy was not assessed."


def _iter_notes(exam: Exam) -> Iterator[str]:
    for image in exam.images:
        if image.identity.note:
            yield image.identity.note
        if exam.patient and not image.result.eye:
            yield f"The eye of {image.result.image} is not known."
        if exam.patient and image.flag == Flag.ERROR:
            yield f"{image.result.image} could not be read."


def _join_names(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
