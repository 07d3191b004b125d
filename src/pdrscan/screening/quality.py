"""Gradability: whether the model can judge an image, and if not, why."""

from dataclasses import dataclass

import cv2

from pdrscan.core.labels import ImageType, Lesion, QualityDefect
from pdrscan.imaging.geometry import FundusCrop
from pdrscan.imaging.sharpness import has_fine_detail
from pdrscan.model.prediction import Prediction
from pdrscan.model.spec import Head, Thresholds
from pdrscan.screening.input_gate import find_unsupported_reason
from pdrscan.screening.postprocessing import Findings

MIN_FIELD_FRACTION = 0.45  # of the crop

DEFECT_DESCRIPTIONS: dict[str, str] = {
    QualityDefect.BLURRED: "too blurred or hazy",
    QualityDefect.DARK: "too dark",
    QualityDefect.ARTEFACT: "a shadow, glare or other artefact hides much of the retina",
    QualityDefect.NO_MACULA: "the macula is hidden",
}


@dataclass(frozen=True)
class QualityAssessment:
    defect: str = ""  # in plain words; blank for a gradable image
    is_supported: bool = True  # False if the model's scores mean nothing for the image


def assess_quality(
    crop: FundusCrop,
    prediction: Prediction,
    findings: Findings,
    thresholds: Thresholds,
    tagged_type: ImageType | None,
) -> QualityAssessment:
    """Return why `crop` is outside the model's range or ungradable, if it is either.

    Args:
        crop: The image.
        prediction: The model's output for it.
        findings: Holds the optic disc.
        thresholds: The model's `out_of_range` and `ungradable` thresholds apply.
        tagged_type: The image type that DICOM tags state, if any.
    """
    if reason := find_unsupported_reason(crop, prediction, thresholds.out_of_range, tagged_type):
        return QualityAssessment(reason, is_supported=False)
    if prediction.p_ungradable > thresholds.ungradable:
        defects = prediction.head_probabilities[Head.QUALITY_DEFECT]
        return QualityAssessment(DEFECT_DESCRIPTIONS[max(defects, key=defects.__getitem__)])
    if cv2.countNonZero(crop.fov_mask) < MIN_FIELD_FRACTION * crop.fov_mask.size:
        return QualityAssessment("much of the field of view is missing")
    if not has_fine_detail(crop):
        return QualityAssessment("too blurred, or enlarged from a small picture")
    if Lesion.DISC in prediction.probability_maps and findings.disc is None:
        return QualityAssessment("the optic disc was not found")
    return QualityAssessment()
