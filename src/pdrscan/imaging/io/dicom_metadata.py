"""Patient identity, laterality, date and image type from DICOM tags."""

from contextlib import suppress
from datetime import date

from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from pdrscan.core.labels import ImageType, Laterality
from pdrscan.core.result import ImageMetadata

WIDE_FIELD_SOP_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)
MAX_STANDARD_FIELD_OF_VIEW = 60  # degrees
LATERALITIES = {"L": Laterality.LEFT, "R": Laterality.RIGHT}
DATE_KEYWORDS = ("StudyDate", "AcquisitionDateTime", "AcquisitionDate", "ContentDate")
# Values of Image Type (0008,0008): the defined terms of PS3.3 C.8.17.2.1.4, then vendors' terms.
MONOCHROME_TERMS = {"REDFREE", "RED", "BLUE", "FA", "ICG", "ICGA", "AF", "FAF", "IR", "INFRARED"}
EXTERNAL_CAMERA_CODES = {"409903006", "R-1021B"}  # SNOMED CT and the retired SNOMED RT


def extract_metadata(dataset: Dataset) -> ImageMetadata:
    """Return what the tags of `dataset` state. A missing or invalid value is left blank."""
    laterality = _get_text(dataset, "ImageLaterality") or _get_text(dataset, "Laterality")
    dates = (parse_date(_get_text(dataset, keyword)) for keyword in DATE_KEYWORDS)
    return ImageMetadata(
        patient=_get_text(dataset, "PatientID"),
        eye=LATERALITIES.get(laterality.upper()),
        patient_name=_get_text(dataset, "PatientName"),
        birth_date=parse_date(_get_text(dataset, "PatientBirthDate")),
        issuer=_get_text(dataset, "IssuerOfPatientID"),
        date=next(filter(None, dates), ""),
        image_type=_get_image_type(dataset),
    )


def get_sop_class(dataset: Dataset) -> uid.UID:
    """Return the SOP class of `dataset`, else that of its file meta information, else blank."""
    file_meta = getattr(dataset, "file_meta", {})
    return uid.UID(dataset.get("SOPClassUID") or file_meta.get("MediaStorageSOPClassUID") or "")


def parse_date(text: str) -> str:
    """Return the date of a DA or DT value in ISO 8601, or blank if `text` holds no valid date."""
    with suppress(ValueError):
        return date.fromisoformat(text.replace(".", "").replace("-", "")[:8]).isoformat()
    return ""


def _get_text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword) or ""
    return ("\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)).strip()


def _get_image_type(dataset: Dataset) -> ImageType | None:
    """Never return `STANDARD`: tags can rule out a colour photograph but cannot prove one."""
    terms = set(_get_text(dataset, "ImageType").upper().replace(" ", "").split("\\"))
    field_of_view = float(dataset.get("HorizontalFieldOfView") or 0)
    devices = dataset.get("AcquisitionDeviceTypeCodeSequence") or ()
    is_grayscale = _get_text(dataset, "PhotometricInterpretation").startswith("MONOCHROME")
    is_wide_field_class = get_sop_class(dataset) in WIDE_FIELD_SOP_CLASSES
    if is_wide_field_class or field_of_view > MAX_STANDARD_FIELD_OF_VIEW:
        return ImageType.WIDE_FIELD
    if is_grayscale or terms & MONOCHROME_TERMS:
        return ImageType.MONOCHROME
    if dataset.get("SamplesPerPixelUsed") == 2:
        return ImageType.FALSE_COLOR
    if "MONTAGE" in terms:
        return ImageType.COMPOSITE
    if any(device.get("CodeValue") in EXTERNAL_CAMERA_CODES for device in devices):
        return ImageType.EXTERNAL_EYE
    return None
