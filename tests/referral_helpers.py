"""Builders for screened images, so that referral tests need no model."""

from pdrscan.core.result import Flag, Result
from pdrscan.referrals.exams import ExamImage


def make_exam_image(patient, eye, flag="no_pdr_found", *, readings=(), **result_fields):
    """Return an image whose key, hash and name are `image`, or else made of the arguments."""
    name = result_fields.pop("image", f"{patient}_{eye}_{flag}.jpg")
    defaults = {"reason": f"Reason for {flag}."}
    if flag not in ("error", "ungradable", "skipped"):
        is_pdr = flag != "no_pdr_found"
        defaults |= {"p_pdr": 0.9 * is_pdr, "grade": 4 * is_pdr, "is_referable": is_pdr}
    result = Result(
        image=name, flag=Flag(flag), patient=patient, eye=eye, **defaults | result_fields
    )
    return ExamImage(result=result, sha256=name, key=name, path=name, readings=readings)
