"""The rows of `patients.csv`: the worst flag of each eye, and of its patient."""

from collections.abc import Sequence

from pdrscan.core.result import Flag
from pdrscan.referrals.exams import ExamImage

PATIENT_COLUMNS = ("patient", "eye", "flag", "patient_flag", "p_pdr", "photographs", "image")


def build_patient_rows(images: Sequence[ExamImage], is_complete: bool) -> list[dict[str, object]]:
    """Return one patient's rows, most urgent eye first.

    Args:
        images: The patient's images from all dates, or one image with no patient.
        is_complete: Whether both eyes are accounted for. If not, `patient_flag` is at best
            `ungradable`.
    """
    sorted_images = sorted(images, key=lambda image: image.sort_key)
    images_by_eye: dict[str, list[ExamImage]] = {}
    for image in sorted_images:
        images_by_eye.setdefault(image.result.eye, []).append(image)
    patient_flag = sorted_images[0].flag
    if patient_flag == Flag.NO_PDR_FOUND and not is_complete:
        patient_flag = Flag.UNGRADABLE
    rows: list[dict[str, object]] = []
    for eye, eye_images in images_by_eye.items():
        worst_image = eye_images[0]
        scores = [image.result.p_pdr for image in eye_images if image.result.p_pdr is not None]
        rows.append(
            {
                "patient": worst_image.result.patient,
                "eye": eye,
                "flag": worst_image.flag,
                "patient_flag": patient_flag,
                "p_pdr": max(scores, default=None),
                "photographs": len(eye_images),
                "image": worst_image.result.image,
            }
        )
    return rows
