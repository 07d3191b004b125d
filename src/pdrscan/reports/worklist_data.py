"""The JSON objects that `report.html` displays; `templates/worklist/data.js` reads them."""

from pdrscan.core.annotations import MIN_REFERABLE_GRADE, PDR_GRADE, get_authoritative_readings
from pdrscan.core.result import Flag
from pdrscan.referrals.exams import Exam, ExamImage
from pdrscan.referrals.outcomes import Referral, describe_image
from pdrscan.reports.grader_outlines import render_standing_outlines
from pdrscan.reports.report_images import (
    HEAT_MAP_SUFFIX,
    OUTLINES_SUFFIX,
    THUMBNAIL_SUFFIX,
    get_report_image_path,
)
from pdrscan.reports.visit_comparison import RegistrationCache, VisitComparison, list_comparisons

type JsonObject = dict[str, object]

REFERABLE_STATUS = "referable"
# The estimated grade is a separate output of the model; it is shown only where it fits the status.
GRADES_BY_STATUS = {
    Flag.URGENT: range(PDR_GRADE, PDR_GRADE + 1),
    Flag.REVIEW: range(PDR_GRADE, PDR_GRADE + 1),
    REFERABLE_STATUS: range(MIN_REFERABLE_GRADE, PDR_GRADE),
    Flag.NO_PDR_FOUND: range(MIN_REFERABLE_GRADE),
}


def build_exam_data(referral: Referral, registrations: RegistrationCache) -> JsonObject:
    """Return one exam's object. `registrations` must already hold its comparisons."""
    exam = referral.exam
    data: JsonObject = {
        "id": _get_exam_id(exam),
        "patient": exam.patient,
        "date": exam.date,
        "outcome": referral.outcome,
        "reason": referral.reason,
        "decidedBy": referral.decided_by,
        "details": [(header, text) for header, text in referral.details.items() if text],
        "images": [build_image_data(image) for image in sorted(exam.images, key=_get_sort_key)],
    }
    if referral.previous_exam:
        data["previousId"] = _get_exam_id(referral.previous_exam)
        data["change"] = referral.change
        data["comparisons"] = [
            _build_comparison_data(comparison, registrations)
            for comparison in list_comparisons(referral)
        ]
    return data


def build_image_data(image: ExamImage) -> JsonObject:
    """Return one image's object, without the model's findings where graders overruled them."""
    result = image.result
    is_referable_only = image.flag == Flag.NO_PDR_FOUND and image.is_referable
    status = REFERABLE_STATUS if is_referable_only else image.flag
    reason = describe_image(image) if image.decision or is_referable_only else result.reason
    suffixes = [
        suffix
        for suffix in (THUMBNAIL_SUFFIX, OUTLINES_SUFFIX, HEAT_MAP_SUFFIX)
        if get_report_image_path(image.key, suffix) in image.files
    ]
    data: JsonObject = {
        "path": result.image,
        "key": image.key,
        "suffixes": suffixes,
        "eye": result.eye,
        "status": status,
        "reason": reason[:1].upper() + reason[1:],
    }
    if image.has_grader_grade:
        data["grade"] = image.grade
    elif image.grade in GRADES_BY_STATUS.get(status, ()):
        data["estimatedGrade"] = image.grade
    if result.p_pdr is not None and image.decision is None:
        data["pdr"] = round(result.p_pdr, 3)
    if image.readings:
        readings = get_authoritative_readings(image.readings)
        data["comments"] = [f"{item.grader}: {item.comment}" for item in readings if item.comment]
        if (outlines := render_standing_outlines(image)) is not None:
            data["outlines"] = list(outlines.items())
            data["suffixes"] = [suffix for suffix in suffixes if suffix == THUMBNAIL_SUFFIX]
    return data


def _build_comparison_data(
    comparison: VisitComparison, registrations: RegistrationCache
) -> JsonObject:
    candidate_index, matrix = registrations.get_alignment(comparison) or (0, None)
    previous_image = comparison.candidates[candidate_index]
    return {"key": comparison.image.key, "previousKey": previous_image.key, "matrix": matrix}


def _get_exam_id(exam: Exam) -> str:
    """Return an id that stays the same when the page is rewritten."""
    return f"{exam.patient}/{exam.date}" if exam.patient else exam.images[0].key


def _get_sort_key(image: ExamImage) -> tuple[bool, int, bool, int, bool]:
    """Sort first the image that decides its eye, which the page shows for that eye."""
    grade = image.grade or 0
    return (
        not image.is_gradable,
        image.flag.rank,
        not image.is_referable,
        -grade,
        not image.decision,
    )
