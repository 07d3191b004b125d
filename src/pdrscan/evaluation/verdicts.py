"""Screening verdicts against PDR labels, per image, per eye and per patient."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from pdrscan.evaluation.bootstrap import Estimate
from pdrscan.evaluation.intervals import estimate_proportion
from pdrscan.evaluation.scoring import EvaluatedSample


class Verdict(StrEnum):
    FLAGGED = "flagged"  # `urgent` or `review`
    CLEARED = "cleared"  # `no_pdr_found`
    INDETERMINATE = "indeterminate"  # ungradable or unreadable


# The first verdict that occurs among its parts decides an eye, or a patient.
EYE_PRECEDENCE = (Verdict.FLAGGED, Verdict.CLEARED, Verdict.INDETERMINATE)
PATIENT_PRECEDENCE = (Verdict.FLAGGED, Verdict.INDETERMINATE, Verdict.CLEARED)


@dataclass(frozen=True, kw_only=True)
class VerdictSummary:
    """Accuracy of the verdicts at one level. The fields are keys of `evaluation.json`.

    Attributes:
        sensitivity: Flagged, among those with PDR that have a verdict.
        specificity: Cleared, among those without PDR that have a verdict.
        indeterminate: Without a verdict, among all.
        counts: By label (`pdr`, `no_pdr`) and `Verdict`.
    """

    sensitivity: Estimate | None
    specificity: Estimate | None
    indeterminate: Estimate | None
    counts: dict[str, dict[str, int]]


@dataclass(frozen=True, kw_only=True)
class _Case:
    patient: str
    date: str
    eye: str
    has_pdr: bool
    verdict: Verdict


def summarize_verdicts(evaluated: Sequence[EvaluatedSample]) -> dict[str, VerdictSummary]:
    """Return the levels `image`, `eye` and `patient`, without those that the rows do not define.

    Only images with a PDR label count. Visits on different dates count separately.
    """
    labelled = [item for item in evaluated if item.sample.has_pdr is not None]
    images = [_create_case(item) for item in labelled]
    identified = [
        case for case, item in zip(images, labelled, strict=True) if item.sample.has_patient_id
    ]
    # An image of unknown laterality could be the patient's other eye, so it stands alone.
    unsided = [case for case in identified if not case.eye]
    eyes = _merge_cases(
        [case for case in identified if case.eye],
        lambda case: (case.patient, case.date, case.eye),
        EYE_PRECEDENCE,
    )
    patients = _merge_cases(
        eyes + unsided, lambda case: (case.patient, case.date), PATIENT_PRECEDENCE
    )
    levels = {"image": images, "eye": eyes, "patient": patients}
    return {level: _summarize_cases(cases) for level, cases in levels.items() if cases}


def _create_case(item: EvaluatedSample) -> _Case:
    verdict = Verdict.INDETERMINATE
    if item.is_flagged:
        verdict = Verdict.FLAGGED
    elif item.is_cleared:
        verdict = Verdict.CLEARED
    return _Case(
        patient=item.sample.patient,
        date=item.sample.cells.get("date") or item.result.date,
        eye=item.result.eye,
        has_pdr=bool(item.sample.has_pdr),
        verdict=verdict,
    )


def _merge_cases(
    cases: Sequence[_Case], get_key: Callable[[_Case], Hashable], precedence: Sequence[Verdict]
) -> list[_Case]:
    groups = defaultdict(list)
    for case in cases:
        groups[get_key(case)].append(case)
    return [
        _Case(
            patient=group[0].patient,
            date=group[0].date,
            eye=group[0].eye,
            has_pdr=any(case.has_pdr for case in group),
            verdict=min((case.verdict for case in group), key=precedence.index),
        )
        for group in groups.values()
    ]


def _summarize_cases(cases: Sequence[_Case]) -> VerdictSummary:
    patients = np.array([case.patient for case in cases])
    has_pdr = np.array([case.has_pdr for case in cases])
    verdicts = np.array([case.verdict for case in cases])
    is_indeterminate = verdicts == Verdict.INDETERMINATE
    positives, negatives = has_pdr & ~is_indeterminate, ~has_pdr & ~is_indeterminate
    return VerdictSummary(
        sensitivity=estimate_proportion(
            verdicts[positives] == Verdict.FLAGGED, patients[positives]
        ),
        specificity=estimate_proportion(
            verdicts[negatives] == Verdict.CLEARED, patients[negatives]
        ),
        indeterminate=estimate_proportion(is_indeterminate, patients),
        counts={
            label: {verdict.value: int((verdicts[rows] == verdict).sum()) for verdict in Verdict}
            for label, rows in (("pdr", has_pdr), ("no_pdr", ~has_pdr))
        },
    )
