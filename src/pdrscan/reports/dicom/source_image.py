"""What a result object inherits from its source image, whose tags may be non-conformant."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import tag_for_keyword
from pydicom.valuerep import TM

from pdrscan.core.errors import ImageReadError
from pdrscan.core.labels import Laterality
from pdrscan.imaging.io.dicom_metadata import parse_date
from pdrscan.screening.pipeline import ScreeningOutput

UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
TYPE_2_KEYWORDS = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate",
    "StudyTime", "AccessionNumber", "ReferringPhysicianName",
)  # fmt: skip
OPTIONAL_KEYWORDS = (
    "IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "OtherPatientIDsSequence",
    "OtherPatientNames", "PatientAge", "PatientIdentityRemoved", "DeidentificationMethod",
    "DeidentificationMethodCodeSequence", "StudyDescription", "IssuerOfAccessionNumberSequence",
    "ProcedureCodeSequence",
)  # fmt: skip
# An archive matches on these, so they are copied even if they are non-conformant.
MATCHING_KEYWORDS = ("PatientID", "PatientName", "IssuerOfPatientID", "AccessionNumber")
SERIES_NUMBERS = {"seg": 901, "sr": 902}


class SourceImage:
    """The screened DICOM image, as the result objects reference it.

    Attributes:
        eye: The laterality, if known.
        model_hash: Identifies the model that screened the image.

    Raises:
        ImageReadError: The image lacks one of `UID_KEYWORDS`.
    """

    def __init__(self, output: ScreeningOutput, model_hash: str):
        if output.dicom_dataset is None:
            raise ImageReadError("the input is not a DICOM object")
        self._dataset = output.dicom_dataset
        for keyword in UID_KEYWORDS:
            if not self._dataset.get(keyword):
                raise ImageReadError(f"the file has no {keyword}")
        self.eye = Laterality(output.result.eye) if output.result.eye else output.metadata.eye
        self.model_hash = model_hash
        # Some cameras reuse a SOP Instance UID, so the pixels also determine the results' UIDs.
        pixels = output.inference.crop.image.tobytes() if output.inference else b""
        self._pixel_checksum = zlib.crc32(pixels)

    def create_reference(self) -> Dataset:
        """Return a stand-in for the image to pass to highdicom; `restore_attributes` must follow.

        highdicom rejects or logs non-conformant patient data, and fails on private SOP classes and
        on ophthalmic photographs, which it treats as multi-frame volumes.
        """
        reference = Dataset()
        for keyword in UID_KEYWORDS:
            setattr(reference, keyword, self._dataset.get(keyword))
        for keyword in TYPE_2_KEYWORDS:
            setattr(reference, keyword, "")
        reference.SOPClassUID, reference.Modality = uid.VLPhotographicImageStorage, "OP"
        return reference

    def get_instance_arguments(self, kind: str) -> dict[str, Any]:
        """Return highdicom's instance, series and equipment arguments for `kind`, `sr` or `seg`.

        The same image and model give the same UIDs, so that an archive stores a result once.
        """
        entropy = [self._dataset.get(keyword) for keyword in UID_KEYWORDS]
        entropy += [kind, self.model_hash, str(self._pixel_checksum)]
        eye_description = f", {self.eye} eye" if self.eye else ""
        return {
            "series_instance_uid": uid.generate_uid(entropy_srcs=[*entropy, "series"]),
            "sop_instance_uid": uid.generate_uid(entropy_srcs=entropy),
            "series_number": SERIES_NUMBERS[kind],
            "series_description": f"pdrscan{eye_description} (research use, not a medical device)",
            "instance_number": 1,
            "manufacturer": "pdrscan",
            "manufacturer_model_name": "pdrscan",
            "software_versions": version("pdrscan"),
            "device_serial_number": self.model_hash[:16],
            "specific_character_set": "ISO_IR 192",
        }

    def restore_attributes(self, target: Dataset) -> None:
        """Give `target` the image's SOP class, and its valid patient and study attributes."""
        for element in target.iterall():
            if element.keyword == "ReferencedSOPClassUID":
                element.value = self._dataset.SOPClassUID
        tags = filter(None, map(tag_for_keyword, TYPE_2_KEYWORDS + OPTIONAL_KEYWORDS))
        target.update(_copy_elements(self._dataset[tag] for tag in tags if tag in self._dataset))

    def get_lossy_compression(self) -> Dataset:
        """Return the attributes of lossy compression, which a derived image must repeat."""
        return _copy_elements(
            element
            for element in self._dataset.group_dataset(0x0028)
            if element.keyword.startswith("LossyImageCompression")
        )


def _copy_elements(elements: Iterable[DataElement]) -> Dataset:
    copied = Dataset()
    for element in elements:
        if not element.is_private and element.keyword != "SpecificCharacterSet":
            with suppress(ValueError):
                copied.add(_copy_element(element))
    return copied


def _copy_element(element: DataElement) -> DataElement:
    """Copy decoded text, to be encoded in the target's character set; ValueError if invalid."""
    value = element.value
    if element.VR == "SQ":
        value = [_copy_elements(item) for item in value]
    elif element.VR == "PN" and value:
        value = [str(name) for name in value] if element.VM > 1 else str(value)
    elif element.VR == "DA":
        value = parse_date(str(value)).replace("-", "")
    elif element.VR == "TM" and value:
        value = TM(str(value).replace(":", ""))
    elif element.keyword == "PatientSex" and value not in ("M", "F", "O"):
        value = ""
    validation_mode = config.IGNORE if element.keyword in MATCHING_KEYWORDS else config.RAISE
    return DataElement(element.tag, element.VR, value, validation_mode=validation_mode)
