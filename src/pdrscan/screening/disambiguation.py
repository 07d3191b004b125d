"""Keeping apart people whose images give the same id, and linking images that are in doubt."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from pdrscan.core.labels import Laterality
from pdrscan.core.result import ImageMetadata
from pdrscan.screening.filenames import get_stem, is_placeholder_id, parse_eye
from pdrscan.screening.identity import Identity, ImageSource
from pdrscan.utils.hashing import compute_key

PERSON_HASH_LENGTH = 6
MAX_NAMED_ID_COUNT = 3  # ids that a note lists
MAX_LINKED_PATIENT_COUNT = 3  # A name that more patients share says nothing about any of them.


class IdOrigin(Enum):
    """Where a patient id came from. `STATED` is the manifest or the pattern."""

    STATED = auto()
    DICOM = auto()
    FILENAME = auto()


@dataclass(kw_only=True, slots=True)
class Claim:
    """What one image's sources say, before it is compared with the other images.

    Attributes:
        origin: Where `patient` came from.
        filename_patient: The id in the file name, even if another source overrides it.
    """

    source: ImageSource
    patient: str
    origin: IdOrigin
    filename_patient: str
    eye: Laterality | None
    date: str
    note: str = ""
    similarity_key: str = ""
    possible_keys: tuple[str, ...] = ()


def get_similarity_key(patient: str) -> str:
    """Return the id without letter case and leading zeros, which typing and spreadsheets lose."""
    return patient.casefold().lstrip("0") or patient[:1]


def disambiguate_claims(claims: Sequence[Claim]) -> list[Identity]:
    """Return the identity of each claim, such that no two people are merged on a guess.

    Args:
        claims: One claim for every image of the run. They are modified.
    """
    for patient, group in _group_by(claims, "patient").items():
        similarity_key = get_similarity_key(patient)
        for claim in group:
            claim.similarity_key = similarity_key
        _separate_directories(patient, group)
        _separate_people(patient, group)
    claims_by_key = _group_by(claims, "similarity_key")
    for key, group in claims_by_key.items():
        _link_similar_ids(key, group)
    _link_doubtful_images(claims, claims_by_key)
    return [
        Identity(
            patient=claim.patient,
            eye=claim.eye,
            date=claim.date,
            note=claim.note,
            similarity_key=claim.similarity_key,
            possible_keys=claim.possible_keys,
        )
        for claim in claims
    ]


def _group_by(claims: Iterable[Claim], attribute: str) -> dict[str, list[Claim]]:
    groups = defaultdict(list)
    for claim in claims:
        if value := getattr(claim, attribute):
            groups[value].append(claim)
    return groups


def _separate_directories(patient: str, claims: Sequence[Claim]) -> None:
    """Prefix an id from file names with its directory, if it occurs in several."""
    if all(claim.origin != IdOrigin.FILENAME for claim in claims):
        return
    scopes = [_get_scope(claim.source.path.rpartition(os.sep)[0], patient) for claim in claims]
    input_scopes = {
        scope for scope, claim in zip(scopes, claims, strict=True) if not claim.source.is_upload
    }
    if len(input_scopes) < 2:
        return
    confirmed_scopes = {
        scope
        for scope, claim in zip(scopes, claims, strict=True)
        if claim.origin != IdOrigin.FILENAME
    }
    root = os.path.commonpath(input_scopes)
    if root in input_scopes:
        root = os.path.dirname(root)
    for scope, claim in zip(scopes, claims, strict=True):
        if scope not in confirmed_scopes:
            prefix = os.path.basename(scope) if claim.source.is_upload else scope[len(root) :]
            claim.patient = f"{prefix.replace(os.sep, '/').strip('/')}/{patient}"
            claim.note = f"The id {patient} is in file names in several directories."


def _get_scope(directory: str, patient: str) -> str:
    """Return the directory within which equal ids in file names mean one person."""
    parent, separator, _ = f"{directory}{os.sep}".partition(f"{os.sep}{patient}{os.sep}")
    return f"{parent}{os.sep}{patient}" if separator else _strip_eye_directory(directory)


@lru_cache(maxsize=1024)
def _strip_eye_directory(directory: str) -> str:
    parent, name = os.path.split(directory)
    return (parent if parse_eye(name) else directory) or os.sep


def _separate_people(patient: str, claims: Sequence[Claim]) -> None:
    """Suffix a DICOM id with a hash of the person, if name, birth date or issuer differ."""
    people = [_describe_person(claim.source.metadata) for claim in claims]
    differing_indices = [
        index for index, values in enumerate(zip(*people, strict=True)) if len({*values, ""}) > 2
    ]
    if not differing_indices:
        return
    for claim, person in zip(claims, people, strict=True):
        claim.note = f"DICOM files with the id {patient} differ in name, birth date or issuer."
        if claim.origin == IdOrigin.DICOM:
            person_hash = compute_key(*(person[index] for index in differing_indices))
            claim.patient = f"{patient}~{person_hash[:PERSON_HASH_LENGTH]}"
            claim.similarity_key = claim.patient


def _describe_person(metadata: ImageMetadata) -> tuple[str, str, str]:
    name = metadata.patient_name
    if name:
        family_and_given_name = " ".join(name.partition("=")[0].casefold().split("^")[:2])
        words = sorted(re.findall(r"\w+", family_and_given_name))
        name = "" if is_placeholder_id(name) else " ".join(words)
    return name, metadata.birth_date, metadata.issuer.casefold()


def _link_similar_ids(key: str, claims: Sequence[Claim]) -> None:
    patients = sorted({claim.patient for claim in claims})
    if len(patients) < 2:
        return
    named_ids = ", ".join(patients[:MAX_NAMED_ID_COUNT])
    if len(patients) > MAX_NAMED_ID_COUNT:
        named_ids += f" and {len(patients) - MAX_NAMED_ID_COUNT} more"
    for claim in claims:
        claim.possible_keys = (key,)
        claim.note = f"The ids {named_ids} are kept apart, but may be one person."


def _link_doubtful_images(claims: Sequence[Claim], claims_by_key: dict[str, list[Claim]]) -> None:
    """Link an image with no stated id to the patients whom its path resembles."""
    stated_keys = set()
    stated_keys_by_filename = defaultdict(set)
    for claim in claims:
        if claim.origin != IdOrigin.FILENAME:
            stated_keys.add(claim.similarity_key)
            if claim.filename_patient:
                stated_keys_by_filename[_get_filename_key(claim)].add(claim.similarity_key)
    for claim in claims:
        if claim.origin != IdOrigin.FILENAME or (claim.patient and not stated_keys):
            continue
        directory_names = claim.source.relative_path.split("/")[:-1]
        keys = {get_similarity_key(name) for name in directory_names}
        if claim.patient:
            keys &= stated_keys
            keys |= stated_keys_by_filename.get(_get_filename_key(claim), set())
        else:
            stem = get_stem(claim.source.path)
            word_ends = (word.end() for word in re.finditer(r"[^\W_]+", stem))
            keys.update(get_similarity_key(stem[:end]) for end in word_ends)
        keys.discard(claim.similarity_key)
        linked_keys = sorted(key for key in keys if key in claims_by_key)
        if 0 < len(linked_keys) <= MAX_LINKED_PATIENT_COUNT:
            claim.possible_keys += tuple(linked_keys)
            patients = " or ".join(claims_by_key[key][0].patient for key in linked_keys)
            claim.note = claim.note or f"The file's path resembles those of patient {patients}."


def _get_filename_key(claim: Claim) -> tuple[str, str]:
    return os.path.dirname(claim.source.path), claim.filename_patient
