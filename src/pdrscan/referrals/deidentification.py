"""Keyed pseudonyms and date shifts, for data that leaves the clinic."""

import datetime
import hmac
import os
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Self

from platformdirs import user_config_path

from pdrscan.core.annotations import Reading
from pdrscan.core.errors import PdrscanError
from pdrscan.core.result import Flag, Result
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.redaction import redact_image
from pdrscan.referrals.referral_list import ReferralList
from pdrscan.screening.patient_list import ListedPatient, PatientList, PatientListEntry

__all__ = ["IDENTIFIERS_NOTICE", "Deidentifier", "get_default_key_path", "redact_image"]

IDENTIFIERS_NOTICE = (
    "The export includes identifiers: patient ids, dates, file names, graders' names and "
    "whatever the image files hold. Use --deidentify to remove them."
)
KEY_BYTE_COUNT = 32
MIN_KEY_LENGTH = 32
PSEUDONYM_LENGTH = 16  # hexadecimal digits
MAX_DATE_SHIFT_DAYS = 730


def get_default_key_path() -> Path:
    """Return the path of the user's own key, with which pseudonyms agree across runs."""
    return user_config_path("pdrscan", appauthor=False) / "deidentification.key"


class Deidentifier:
    """Derives pseudonyms and date shifts from a secret key, by HMAC-SHA-256.

    Args:
        key: The secret. Whoever has it can test whether an id has a given pseudonym.
    """

    def __init__(self, key: bytes):
        self._key = key

    @classmethod
    def from_key_file(cls, path: Path | None = None) -> Self:
        """Load the key in `path`, first creating a random one if there is no such file.

        Args:
            path: The key file. None is `get_default_key_path()`.

        Raises:
            PdrscanError: The key is shorter than `MIN_KEY_LENGTH`.
        """
        path = path or get_default_key_path()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with os.fdopen(descriptor, "w") as file:
                file.write(secrets.token_hex(KEY_BYTE_COUNT) + "\n")
        key = path.read_bytes().strip()
        if len(key) < MIN_KEY_LENGTH:
            raise PdrscanError(
                f"{path}: the key must have at least {MIN_KEY_LENGTH} characters; got {len(key)}"
            )
        return cls(key)

    def get_patient_pseudonym(self, patient: str) -> str:
        """Return the pseudonym of a patient id, or "" for ""."""
        return patient and f"P{self._compute_digest('patient', patient)}"

    def get_image_pseudonym(self, sha256: str) -> str:
        """Return a file stem for the image with content hash `sha256`."""
        return f"I{self._compute_digest('image', sha256)}"

    def get_grader_pseudonym(self, grader: str) -> str:
        """Return the pseudonym of a grader's name, in any letter case."""
        return f"G{self._compute_digest('grader', grader.casefold())}"

    def shift_date(self, date: str, patient: str) -> str:
        """Return an ISO 8601 date moved back by the patient's own 1 to 730 days; "" for ""."""
        if not date:
            return ""
        day_count = 1 + int(self._compute_digest("date", patient), 16) % MAX_DATE_SHIFT_DAYS
        return (datetime.date.fromisoformat(date) - datetime.timedelta(day_count)).isoformat()

    def deidentify_referrals(self, referral_list: ReferralList) -> ReferralList:
        """Return the same referrals, rebuilt from images and patients without identifiers.

        Graders' comments and the manifest's further columns are free text, and are dropped.
        """
        patients = {
            self.get_patient_pseudonym(patient): ListedPatient(
                PatientListEntry(self.shift_date(date, patient), {}) for date in listed.dates
            )
            for patient, listed in referral_list.patient_list.patients.items()
        }
        images = map(self._deidentify_image, referral_list.images)
        return ReferralList(images, PatientList(patients=dict(sorted(patients.items()))))

    def _deidentify_image(self, image: ExamImage) -> ExamImage:
        result = image.result
        name = self.get_image_pseudonym(image.sha256 or image.path)
        patient = self.get_patient_pseudonym(result.patient)
        return ExamImage(
            result=replace(
                result,
                image=name,
                patient=patient,
                date=self.shift_date(result.date, result.patient or name),
                reason=_remove_error_messages(result),
            ),
            key=name,
            readings=[self._deidentify_reading(reading) for reading in image.readings],
            identity=replace(image.identity, patient=patient, date="", note=""),
        )

    def _deidentify_reading(self, reading: Reading) -> Reading:
        cleared_fields = dict.fromkeys(("comment", "at", "key", "path", "sha256", "patient"), "")
        grader = self.get_grader_pseudonym(reading.grader)
        return reading.model_copy(update=cleared_fields | {"grader": grader})

    def _compute_digest(self, domain: str, value: str) -> str:
        message = f"{domain}\0{value}".encode(errors="backslashreplace")
        return hmac.digest(self._key, message, "sha256").hex()[:PSEUDONYM_LENGTH]


def _remove_error_messages(result: Result) -> str:
    """Return the reason without a library's message, which may quote a path or a DICOM tag."""
    if result.flag == Flag.ERROR:
        return "Not read."
    return result.reason.partition(" No DICOM results")[0]
