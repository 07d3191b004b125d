"""Loading and screening one input. A bad input gives an error result, not an exception."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pdrscan.core.errors import ImageReadError, NotAnImageError
from pdrscan.core.labels import Category, format_yes_no
from pdrscan.core.result import Flag, ImageMetadata, Result
from pdrscan.imaging.geometry import FundusCrop, decode_fundus_crop
from pdrscan.imaging.io.reader import ImageSource, open_image, read_metadata
from pdrscan.model.prediction import Prediction, compute_pdr_probability
from pdrscan.model.runtime import Model
from pdrscan.model.spec import Head, Thresholds
from pdrscan.screening.patient_metadata import fill_metadata_from_filename
from pdrscan.screening.postprocessing import Findings, extract_polygons, find_lesions
from pdrscan.screening.quality import assess_quality
from pdrscan.screening.triage import LIKELY_PROBABILITY, choose_flag

if TYPE_CHECKING:
    from pydicom import Dataset

PROBABILITY_DECIMALS = 6
AREA_DECIMALS = 3
MAX_NON_REFERABLE_GRADE, PDR_GRADE = 1, 4


@dataclass(frozen=True)
class InferenceOutputs:
    """The intermediate values behind a result, in the coordinates of `crop`."""

    crop: FundusCrop
    prediction: Prediction
    findings: Findings


@dataclass(frozen=True)
class ScreeningOutput:
    """One screened input.

    Attributes:
        result: The row of `results.csv`.
        inference: None if the input could not be decoded.
        metadata: From the DICOM tags alone, also if the pixels could not be decoded.
        dicom_dataset: The parsed input, if it is a DICOM object.
    """

    result: Result
    inference: InferenceOutputs | None = None
    metadata: ImageMetadata = ImageMetadata()
    dicom_dataset: Dataset | None = None


def screen_file(model: Model, image: str) -> ScreeningOutput:
    """Load and screen the file at the path `image`; see `screen_source`."""
    return screen_source(model, Path(image), image)


def screen_source(model: Model, source: ImageSource, name: str) -> ScreeningOutput:
    """Load and screen one input.

    Args:
        model: A screening model.
        source: A file, the content of one, an array, a PIL image or a pydicom data set.
        name: The value of `Result.image`.

    Returns:
        The output, flagged `error` or `skipped` if `source` cannot be decoded.
    """
    metadata, dicom_dataset = ImageMetadata(), None
    try:
        opened = open_image(source)
        metadata, dicom_dataset = opened.metadata, opened.dicom_dataset
        crop = decode_fundus_crop(opened, model.spec.frame_size)
    except ImageReadError as error:
        output = ScreeningOutput(_describe_error(name, error))
    else:
        output = screen_crop(model, crop, name, metadata)
    path = source if isinstance(source, Path) else None
    result = _add_identity(output.result, metadata, path)
    return ScreeningOutput(result, output.inference, metadata, dicom_dataset)


def create_error_result(image: str, error: ImageReadError) -> Result:
    """Return the result of the file `image`, whose screening failed with `error`."""
    path = Path(image)
    return _add_identity(_describe_error(image, error), read_metadata(path), path)


def screen_crop(
    model: Model, crop: FundusCrop, name: str, metadata: ImageMetadata
) -> ScreeningOutput:
    """Screen a decoded image. The result has no patient identity."""
    thresholds = model.spec.thresholds
    prediction = model.predict(crop)
    class_probabilities = prediction.head_probabilities[Head.CATEGORY]
    findings = find_lesions(prediction, crop, model.spec)
    quality = assess_quality(crop, prediction, findings, thresholds, metadata.image_type)
    flag, reason = choose_flag(class_probabilities, findings, quality, thresholds)
    if flag in (Flag.UNGRADABLE, Flag.NO_PDR_FOUND):
        # These regions are mostly blur, shadow or pigment, and would contradict the flag.
        findings = Findings(disc=findings.disc)
    inference = InferenceOutputs(crop, prediction, findings)
    result = Result(
        image=name,
        flag=flag,
        gradable=format_yes_no(not quality.defect),
        reason=reason,
        width=crop.geometry.width,
        height=crop.geometry.height,
        field_box=crop.geometry.box,
    )
    # For an unsupported image type, a low score would be mistaken for a negative result.
    if quality.is_supported:
        result = _add_scores(result, inference, thresholds)
    if not quality.defect:
        result = replace(result, grade=_estimate_grade(prediction, result.is_referable))
    return ScreeningOutput(result, inference, metadata)


def _describe_error(name: str, error: ImageReadError) -> Result:
    cause = error.cause.rstrip(".")
    if isinstance(error, NotAnImageError):
        return Result(image=name, flag=Flag.SKIPPED, reason=f"Skipped: {cause}.")
    return Result(image=name, flag=Flag.ERROR, gradable="no", reason=f"Not read: {cause}.")


def _add_identity(result: Result, metadata: ImageMetadata, path: Path | None) -> Result:
    if path:
        metadata = fill_metadata_from_filename(metadata, path)
    return replace(result, patient=metadata.patient, eye=metadata.eye or "", date=metadata.date)


def _add_scores(result: Result, inference: InferenceOutputs, thresholds: Thresholds) -> Result:
    class_probabilities = inference.prediction.head_probabilities[Head.CATEGORY]
    findings = inference.findings
    rounded = {
        category: round(probability, PROBABILITY_DECIMALS)
        for category, probability in class_probabilities.items()
    }
    if (p_referable := inference.prediction.p_referable) is not None:
        result = replace(
            result,
            p_referable=round(p_referable, PROBABILITY_DECIMALS),
            is_referable=p_referable >= thresholds.referable,
        )
    return replace(
        result,
        category=max(class_probabilities, key=class_probabilities.__getitem__),
        p_no_nv=rounded[Category.NO_NV],
        p_past_nv=rounded[Category.PAST_NV],
        p_ambiguous=rounded[Category.AMBIGUOUS],
        p_active_nv=rounded[Category.ACTIVE_NV],
        p_pdr=min(1.0, round(compute_pdr_probability(rounded), PROBABILITY_DECIMALS)),
        nv_area=round(findings.nv_area, AREA_DECIMALS),
        nv_site=findings.nv_site,
        outlines={
            lesion: extract_polygons(mask, inference.crop.geometry)
            for lesion, mask in findings.masks.items()
        },
    )


def _estimate_grade(prediction: Prediction, is_referable: bool | None) -> int | None:
    """Return `PDR_GRADE` if PDR is more likely than not, else the expected grade from 0 to 3."""
    if Head.GRADE not in prediction.head_probabilities:
        return None
    if prediction.p_pdr >= LIKELY_PROBABILITY:
        return PDR_GRADE
    probabilities = list(prediction.head_probabilities[Head.GRADE].values())[:PDR_GRADE]
    weighted_sum = sum(grade * probability for grade, probability in enumerate(probabilities))
    expected_grade = round(weighted_sum / (sum(probabilities) or 1))
    return expected_grade if is_referable else min(expected_grade, MAX_NON_REFERABLE_GRADE)
