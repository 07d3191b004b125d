"""Patient id, eye and date from a file name. Screening and importing share this parser."""

import os
import re
import unicodedata
from dataclasses import fields, replace

from pdrscan.core.labels import Laterality
from pdrscan.core.result import ImageMetadata
from pdrscan.utils.dates import DATE_REGEX, parse_date
from pdrscan.utils.filesystem import PathLike

# English, Latin (oculus sinister, dexter), Spanish (ojo izquierdo) and French (oeil gauche).
EYE_SPELLINGS = {
    **dict.fromkeys(("left", "os", "l", "le", "oi", "og"), Laterality.LEFT),
    **dict.fromkeys(("right", "od", "r", "re"), Laterality.RIGHT),
}
# The other spellings are also initials or parts of surnames.
DISTINCT_EYE_SPELLINGS = ("left", "right", "os", "od")
# Words that cameras, export programs and anonymizers write where an id would stand.
PLACEHOLDER_WORDS = frozenset(
    """anon anonymised anonymized anonymous cam camera cap capture cf cfp color colour copy dcm
    default disc dsc dscf dscn exam export eye field file fundus id im image img macula missing
    n na name nan new no none null pat patient photo pic picture pt ref retake retina retinal scan
    tbc tbd temp test unassigned unknown untitled value""".split()  # noqa: SIM905
)
MIN_ID_DIGIT_COUNT = 4  # A number this long after the eye may be the real id.

_WORD = re.compile(r"[^\W_]+")
_COPY_PREFIX = re.compile(r"(?:copy(?: \(\d+\))? of )+", re.IGNORECASE)
_DATE = re.compile(DATE_REGEX)
_LONG_NUMBER = re.compile(rf"[1-9]\d{{{MIN_ID_DIGIT_COUNT - 1},}}")
_METADATA_FIELDS = tuple(field.name for field in fields(ImageMetadata))


def parse_eye(text: str) -> Laterality | None:
    """Return the eye that `text` spells, such as `R`, `OS` or `Left eye`, or else None."""
    letters = re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).lower())
    return EYE_SPELLINGS.get(letters.removesuffix("eye"))


def is_placeholder_id(patient: str) -> bool:
    """Return whether `patient` identifies nobody, like "", `ANON`, `#N/A` or `IMG`."""
    words = _WORD.findall(patient.casefold().replace("n/a", "na"))
    return all(word in PLACEHOLDER_WORDS or re.fullmatch("xx+", word) for word in words)


def get_stem(path: PathLike) -> str:
    """Return the file name without its suffix, in composed Unicode form."""
    return unicodedata.normalize("NFC", os.path.splitext(os.path.basename(path))[0])


def parse_filename(path: PathLike) -> ImageMetadata:
    """Read a name of the form `<patient>_<eye>[_<anything>]`, such as `20_right (2).jpg`.

    The patient is left blank where it is in doubt: a placeholder word (`IMG_OD_1`), a date
    (`20260304_OD`), or a word with a long number after the eye (`cam1_OD_0066001`).

    Args:
        path: The file. Only its name is used.

    Returns:
        The patient, the eye, and a date that follows the eye; each only if it is unambiguous.
    """
    stem = get_stem(path)
    if copy_prefix := _COPY_PREFIX.match(stem):
        stem = stem[copy_prefix.end() :]
    eye_words = _find_eye_words(stem)
    if not eye_words:
        return ImageMetadata()
    eyes = {EYE_SPELLINGS[word[0].lower()] for word in eye_words}
    patient = stem[: eye_words[0].start()].rstrip("_-. ([")
    remainder = stem[eye_words[0].end() :]
    date = ""
    if (date_match := _DATE.search(remainder)) and (date := parse_date(date_match[0])):
        remainder = remainder[: date_match.start()]
    is_date = _DATE.match(patient) and parse_date(patient)
    is_number = patient.isdigit() or _LONG_NUMBER.search(patient)
    if is_placeholder_id(patient) or is_date or (_LONG_NUMBER.search(remainder) and not is_number):
        patient = ""
    return ImageMetadata(patient, eyes.pop() if len(eyes) == 1 else None, date=date)


def merge_metadata(*sources: ImageMetadata) -> ImageMetadata:
    """Return each field from the first of `sources` that has it. A placeholder id is blank."""
    values = {
        name: value
        for source in reversed(sources)
        for name in _METADATA_FIELDS
        if (value := getattr(source, name)) and not (name == "patient" and is_placeholder_id(value))
    }
    return replace(ImageMetadata(), **values)


def _find_eye_words(stem: str) -> list[re.Match[str]]:
    eye_words = [
        word
        for word in re.finditer(r"(?<![^\W_])[^\W\d_]+", stem)
        if word[0].lower() in EYE_SPELLINGS
    ]
    distinct_words = [word for word in eye_words if word[0].lower() in DISTINCT_EYE_SPELLINGS]
    return distinct_words or [
        word
        for word in eye_words
        if re.search(r"\d", stem[: word.start()]) and not stem[word.end() :][:1].isdigit()
    ]
