"""An image as identification sees it, and the identity that it is given."""

from dataclasses import dataclass, replace

from pdrscan.core.labels import Laterality
from pdrscan.core.result import ImageMetadata, Result

_NO_METADATA = ImageMetadata()


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageSource:
    """Where an image came from.

    Attributes:
        path: The absolute path.
        relative_path: The path below the input directory, which a pattern reads.
        metadata: The DICOM tags.
        sha256: The content hash; "" if the file is unreadable or has not been read yet.
        is_upload: Whether a grader added the file, so that its directory says nothing.
    """

    path: str
    relative_path: str
    metadata: ImageMetadata = _NO_METADATA
    sha256: str = ""
    is_upload: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Identity:
    """Whose eye an image shows, and when.

    Attributes:
        patient: The patient id, or "" if there is none that leaves no doubt.
        eye: The laterality.
        date: The exam date in ISO 8601, or "".
        note: What is ambiguous about the patient, in plain words, or "".
        similarity_key: A key that patients with nearly equal ids share.
        possible_keys: The `similarity_key` of other patients to whom the image may belong.
    """

    patient: str = ""
    eye: Laterality | None = None
    date: str = ""
    note: str = ""
    similarity_key: str = ""
    possible_keys: tuple[str, ...] = ()

    def apply(self, result: Result) -> Result:
        """Return `result` with this patient, eye and date."""
        return replace(result, patient=self.patient, eye=self.eye or "", date=self.date)
