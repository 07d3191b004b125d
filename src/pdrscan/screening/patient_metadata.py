"""Whose eye each image shows: from the manifest, the pattern, DICOM tags or the file name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pdrscan.core.errors import PdrscanError, TableError
from pdrscan.core.result import ImageMetadata
from pdrscan.screening.disambiguation import (
    Claim,
    IdOrigin,
    disambiguate_claims,
    get_similarity_key,
)
from pdrscan.screening.filenames import is_placeholder_id, merge_metadata, parse_filename
from pdrscan.screening.identity import Identity, ImageSource
from pdrscan.screening.manifest import Manifest, ManifestMatches
from pdrscan.screening.manifest_rows import ManifestRow
from pdrscan.screening.path_pattern import PathPattern, PatternMatch, suggest_pattern
from pdrscan.screening.patient_list import ListedPatient, PatientList, PatientListEntry

MAX_NOTE_WARNING_COUNT = 3
# Cameras write these beside an image, under its name. Screening skips them.
SIDECAR_SUFFIXES = (".csv", ".db", ".ini", ".json", ".log", ".pdf", ".txt", ".xml", ".xmp")
# The DICOM listener names a file by its SHA-256, from which a pattern must read nothing.
_HASH_NAME = re.compile(r"(?:^|/)[0-9a-f]{64}\.dcm$")
_EMPTY_MATCH = PatternMatch(patient="", eye=None, date="", date_error=None)


@dataclass(frozen=True, kw_only=True)
class IdentityResolution:
    """The identities of a run's images.

    Attributes:
        identities: One per image, in the order of the images.
        patient_list: The patients that the manifest lists.
        warnings: What is missing or ambiguous, and how to resolve it.
    """

    identities: list[Identity]
    patient_list: PatientList
    warnings: list[str]

    @property
    def unassigned_count(self) -> int:
        """The number of images with no patient."""
        return sum(not identity.patient for identity in self.identities)


class IdentityResolver:
    """Gives each image its patient, eye and date, each from the first source that has it.

    Args:
        manifest: A manifest or patient list.
        pattern: A `PathPattern` template.

    Raises:
        PdrscanError: `pattern` is invalid.
    """

    def __init__(self, manifest: Manifest | None = None, pattern: str | None = None):
        self.manifest = manifest
        self.pattern = PathPattern(pattern) if pattern else None
        self._filename_cache: dict[str, ImageMetadata] = {}

    def check(self, sources: Sequence[ImageSource]) -> None:
        """Reject a manifest or pattern that does not fit `sources`, before they are screened.

        Raises:
            PdrscanError: The manifest or the pattern matches no image, a row is ambiguous, or a
                path has an ambiguous date.
        """
        sources = [item for item in sources if not item.path.lower().endswith(SIDECAR_SUFFIXES)]
        if not sources:
            return
        if self.manifest and self.manifest.has_images:
            matches = self.manifest.match(sources)
            if matches.ambiguities:
                raise TableError(matches.ambiguities[0])
            if not matches.rows_by_index:
                raise TableError(
                    _describe_foreign_rows(self.manifest, matches)
                    or f"{self.manifest.path}: no 'image' names an input, "
                    f"such as '{sources[0].relative_path}'"
                )
        if self.pattern:
            pattern_matches = self._match_pattern(sources)
            if not any(pattern_matches):
                paths = [source.relative_path for source in sources]
                raise PdrscanError(
                    f"pattern '{self.pattern.template}' fits no path below the input directory, "
                    f"such as '{paths[len(paths) // 2]}'. {suggest_pattern(paths) or ''}".strip()
                )
            for source, match in zip(sources, pattern_matches, strict=True):
                if match and match.date_error and match.date_error.is_ambiguous:
                    raise PdrscanError(
                        f"{source.path}: {match.date_error}; "
                        "write {date:DMY}, {date:MDY} or {date:YMD} in the pattern"
                    )

    def resolve(self, sources: Sequence[ImageSource]) -> IdentityResolution:
        """Identify all images of a run. What is ambiguous gives a warning, never an error."""
        matches = self.manifest.match(sources) if self.manifest else ManifestMatches()
        pattern_matches = self._match_pattern(sources)
        claims = [
            self._create_claim(source, matches.rows_by_index.get(index), pattern_matches[index])
            for index, source in enumerate(sources)
        ]
        identities = disambiguate_claims(claims)
        patient_list = PatientList()
        warnings = _warn_of_identities(sources, identities)
        if self.manifest:
            patient_list = _build_patient_list(self.manifest, matches, identities)
            if not self.manifest.has_images:
                identities = _fill_listed_dates(identities, patient_list)
            warnings += _warn_of_manifest(self.manifest, matches, identities, patient_list)
        if self.pattern and None in pattern_matches:
            warnings.append(
                f"The pattern does not fit {pattern_matches.count(None)} of {len(sources)} images, "
                f"such as {sources[pattern_matches.index(None)].relative_path}."
            )
        return IdentityResolution(
            identities=identities, patient_list=patient_list, warnings=warnings
        )

    def _match_pattern(self, sources: Sequence[ImageSource]) -> list[PatternMatch | None]:
        if self.pattern is None:
            return [None] * len(sources)
        matches = self.pattern.match_paths([source.relative_path for source in sources])
        return [
            _EMPTY_MATCH if _HASH_NAME.search(source.relative_path) else match
            for source, match in zip(sources, matches, strict=True)
        ]

    def _create_claim(
        self, source: ImageSource, row: ManifestRow | None, pattern_match: PatternMatch | None
    ) -> Claim:
        name = source.relative_path.rpartition("/")[2]
        if (from_filename := self._filename_cache.get(name)) is None:
            from_filename = self._filename_cache[name] = parse_filename(name)
        tags = source.metadata
        stated = [fields for fields in (row, pattern_match) if fields]
        if patient := next((fields.patient for fields in stated if fields.patient), ""):
            origin = IdOrigin.STATED
        elif not is_placeholder_id(tags.patient.strip("0")):  # Anonymizers also write zeros.
            patient, origin = tags.patient, IdOrigin.DICOM
        else:
            patient, origin = from_filename.patient, IdOrigin.FILENAME
        all_fields = [*stated, tags, from_filename]
        note = ""
        if pattern_match and pattern_match.date_error:
            note = f"In the file's path, {pattern_match.date_error}."
        elif tags.patient and not patient:
            note = f"The DICOM id {tags.patient} identifies nobody."
        return Claim(
            source=source,
            patient=unicodedata.normalize("NFKC", patient),
            origin=origin,
            filename_patient=from_filename.patient,
            eye=next((fields.eye for fields in all_fields if fields.eye), None),
            date=next((fields.date for fields in all_fields if fields.date), ""),
            note=note,
        )


def fill_metadata_from_filename(metadata: ImageMetadata, path: Path) -> ImageMetadata:
    """Return the identity of one image alone: its DICOM tags, else what its name gives."""
    return merge_metadata(metadata, parse_filename(path))


def _build_patient_list(
    manifest: Manifest, matches: ManifestMatches, identities: Sequence[Identity]
) -> PatientList:
    """Key the manifest's rows by the ids that the images have."""
    patients_by_line = {
        row.line: identities[index].patient for index, row in matches.rows_by_index.items()
    }
    listed_ids = {row.patient for row in manifest.rows}
    # An id that differs only in letter case is joined, unless that could confuse two patients.
    listed_spellings, image_spellings = defaultdict(set), defaultdict(set)
    for patient in listed_ids:
        listed_spellings[patient.casefold()].add(patient)
    for identity in identities:
        image_spellings[identity.patient.casefold()].add(identity.patient)
    entries_by_patient = defaultdict(list)
    for row in manifest.rows:
        patient = row.patient or patients_by_line.get(row.line, "")
        spellings = image_spellings.get(patient.casefold(), set())
        if len(spellings) == len(listed_spellings.get(patient.casefold(), ())) == 1:
            patient = next(iter(spellings))
        if patient and row.line not in matches.foreign_rows:
            entries_by_patient[patient].append(PatientListEntry(row.date, row.details))
    patients = {patient: ListedPatient(entries) for patient, entries in entries_by_patient.items()}
    return PatientList(manifest.detail_columns, patients)


def _fill_listed_dates(identities: Sequence[Identity], patient_list: PatientList) -> list[Identity]:
    """Date the images of each patient who has one listed visit and no dated image."""
    dated_patients = {identity.patient for identity in identities if identity.date}
    dates = {
        patient: listed_patient.dates[0]
        for patient, listed_patient in patient_list.patients.items()
        if len(listed_patient.dates) == 1 and patient not in dated_patients
    }
    return [
        replace(identity, date=dates[identity.patient]) if identity.patient in dates else identity
        for identity in identities
    ]


def _warn_of_identities(
    sources: Sequence[ImageSource], identities: Sequence[Identity]
) -> list[str]:
    unassigned_paths, split_paths = [], []
    for source, identity in zip(sources, identities, strict=True):
        if not identity.patient:
            unassigned_paths.append(source.relative_path)
        elif "/" in identity.patient and identity.possible_keys:
            split_paths.append(source.relative_path)
    warnings = []
    if unassigned_paths:
        advice = suggest_pattern(unassigned_paths) or "Name them with --pattern or --manifest."
        warnings.append(
            f"No patient is known for {len(unassigned_paths)} of {len(sources)} images. {advice}"
        )
    notes = list(dict.fromkeys(identity.note for identity in identities if identity.note))
    warnings += notes[:MAX_NOTE_WARNING_COUNT]
    if (hidden_count := len(notes) - MAX_NOTE_WARNING_COUNT) > 0:
        warnings.append(f"The reasons in referrals.csv name {hidden_count} more ambiguities.")
    if split_paths and (advice := suggest_pattern(split_paths) or ""):
        warnings.append(f"If an id means one person in all directories, {advice}")
    return warnings


def _warn_of_manifest(
    manifest: Manifest,
    matches: ManifestMatches,
    identities: Sequence[Identity],
    patient_list: PatientList,
) -> list[str]:
    warnings = matches.ambiguities[:MAX_NOTE_WARNING_COUNT]
    if foreign_rows_warning := _describe_foreign_rows(manifest, matches):
        warnings.append(foreign_rows_warning)
    if lines := matches.unmatched_lines:
        warnings.append(
            f"{manifest.path}: {len(lines)} rows name no input, first on line {lines[0]}"
        )
    if manifest.has_images:
        if unlisted_count := len(identities) - len(matches.rows_by_index):
            warnings.append(f"{manifest.path}: no row names {unlisted_count} of the images")
        return warnings
    patients = dict.fromkeys(identity.patient for identity in identities if identity.patient)
    if unlisted := [patient for patient in patients if patient not in patient_list.patients]:
        warnings.append(
            f"{manifest.path}: lacks {len(unlisted)} of the patients who have images, "
            f"such as {unlisted[0]}"
        )
    unlisted_by_key = {get_similarity_key(patient): patient for patient in unlisted}
    for patient in patient_list.patients:
        if patient not in patients and (other := unlisted_by_key.get(get_similarity_key(patient))):
            warnings.append(
                f"{manifest.path}: the id {patient} is not joined to the images of {other}; "
                "if a spreadsheet dropped leading zeros, format the column as text"
            )
            break
    return warnings


def _describe_foreign_rows(manifest: Manifest, matches: ManifestMatches) -> str:
    if not matches.foreign_rows:
        return ""
    line, other_file = next(iter(matches.foreign_rows.items()))
    return (
        f"{manifest.path}: {len(matches.foreign_rows)} rows describe other files than the inputs "
        f"of the same name; line {line} describes {other_file}. If they do describe the inputs, "
        "save the table in the inputs' directory and pass it with --manifest"
    )
