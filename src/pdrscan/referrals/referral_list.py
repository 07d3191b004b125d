"""The referral list of a run, kept current as graders save."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from pdrscan.core.annotations import Reading
from pdrscan.core.labels import Laterality
from pdrscan.core.result import Flag
from pdrscan.core.run_layout import PATIENTS_FILE, REFERRALS_FILE
from pdrscan.referrals.exams import Exam, ExamImage, group_into_exams
from pdrscan.referrals.outcomes import (
    REFERRAL_COLUMNS,
    Outcome,
    Referral,
    assess_exam,
    get_image_outcome,
    list_deciders,
)
from pdrscan.referrals.patient_table import PATIENT_COLUMNS, build_patient_rows
from pdrscan.referrals.progression import assess_change
from pdrscan.screening.disambiguation import get_similarity_key
from pdrscan.screening.patient_list import ListedPatient, PatientList
from pdrscan.utils.tables import format_csv_line, normalize_name, write_csv_lines

type _SortKey = tuple[int, int, float, str, str]
type _GroupInputs = tuple[list[ExamImage], ListedPatient | None, ExamImage | None]
type _GroupKey = str | int  # a patient id, or the index of an image with no patient


@dataclass(frozen=True, kw_only=True)
class _Group:
    """The output rows of one patient, or of one image with no patient."""

    inputs: _GroupInputs
    referrals: list[Referral]
    patient_rows: list[dict[str, object]]
    columns: tuple[str, ...]

    @cached_property
    def keyed_referrals(self) -> list[tuple[_SortKey, Referral]]:
        return [(_get_sort_key(referral), referral) for referral in self.referrals]

    @cached_property
    def keyed_referral_lines(self) -> list[tuple[_SortKey, str]]:
        return [
            (sort_key, format_csv_line(map(referral.as_row().get, self.columns)))
            for sort_key, referral in self.keyed_referrals
        ]

    @cached_property
    def keyed_patient_lines(self) -> tuple[tuple[int, _SortKey], str]:
        rows = self.patient_rows
        flag_rank = Flag(str(rows[0]["patient_flag"])).rank if rows else 0
        lines = "".join(format_csv_line(map(row.get, PATIENT_COLUMNS)) for row in rows)
        return (flag_rank, min(sort_key for sort_key, _ in self.keyed_referrals)), lines


class ReferralList:
    """One referral per exam, per image with no patient, and per listed patient with no image.

    Args:
        images: The run's images. Those flagged `skipped` are left out.
        patient_list: The patients that the manifest lists.
        previous: An earlier list of the same run. Referrals whose inputs have not changed are
            taken from it, as identical objects.

    Attributes:
        images: The images that the referrals account for.
        columns: The columns of `referrals.csv`.
    """

    def __init__(
        self,
        images: Iterable[ExamImage],
        patient_list: PatientList | None = None,
        previous: ReferralList | None = None,
    ):
        self.images = [image for image in images if image.result.flag != Flag.SKIPPED]
        self.patient_list = patient_list or PatientList()
        # A column of the list must not shadow one of `referrals.csv`.
        self._detail_columns = {
            header: f"list_{header}" if normalize_name(header) in REFERRAL_COLUMNS else header
            for header in self.patient_list.columns
        }
        self.columns = (*REFERRAL_COLUMNS, *self._detail_columns.values())

        self._indices_by_group: dict[_GroupKey, list[int]] = {
            patient: [] for patient in self.patient_list.patients
        }
        self._indices_by_sha256: dict[str, list[int]] = defaultdict(list)
        self._indices_by_possible_key: dict[str, list[int]] = defaultdict(list)
        self._groups_by_similarity_key: dict[str, set[_GroupKey]] = defaultdict(set)
        self._indices_by_image_key = {image.key: index for index, image in enumerate(self.images)}
        for index, image in enumerate(self.images):
            group_key = self._get_group_key(index)
            self._indices_by_group.setdefault(group_key, []).append(index)
            self._indices_by_sha256[image.sha256].append(index)
            for key in image.identity.possible_keys:
                self._indices_by_possible_key[key].append(index)
            if image.identity.similarity_key:
                self._groups_by_similarity_key[image.identity.similarity_key].add(group_key)
        self._possible_images = {
            key: self._find_possible_images(key) for key in self._indices_by_possible_key
        }
        if previous is not None and previous.patient_list.columns != self.patient_list.columns:
            previous = None
        self._groups: dict[_GroupKey, _Group] = {
            key: self._reuse_group(key, previous) or self._build_group(key)
            for key in self._indices_by_group
        }
        self._referrals: list[Referral] | None = None

    @property
    def referrals(self) -> list[Referral]:
        """The referrals in calling order."""
        if self._referrals is None:
            groups = self._groups.values()
            self._referrals = _sort(item for group in groups for item in group.keyed_referrals)
        return self._referrals

    def __iter__(self) -> Iterator[Referral]:
        return iter(self.referrals)

    def __len__(self) -> int:
        return len(self.referrals)

    def get_referral(self, image_key: str) -> Referral | None:
        """Return the referral whose exam has the image with `image_key`, or None."""
        if (index := self._indices_by_image_key.get(image_key)) is None:
            return None
        referrals = self._groups[self._get_group_key(index)].referrals
        return next(item for item in referrals if item.exam.date == self.images[index].result.date)

    def count_outcomes(self) -> dict[Outcome, int]:
        """Return the number of referrals with each outcome, in calling order."""
        counts = Counter(referral.outcome for referral in self.referrals)
        return {outcome: counts[outcome] for outcome in Outcome}

    def update_readings(self, sha256: str, readings: Sequence[Reading]) -> None:
        """Replace the readings of one content, and rebuild only the referrals that they affect.

        Args:
            sha256: The content hash of the image.
            readings: All its readings, oldest first.
        """
        indices = self._indices_by_sha256.get(sha256, [])
        for index in indices:
            self.images[index] = replace(self.images[index], readings=tuple(readings))
        group_keys = {self._get_group_key(index) for index in indices}
        for key in {key for index in indices for key in self.images[index].identity.possible_keys}:
            self._possible_images[key] = self._find_possible_images(key)
            group_keys |= self._groups_by_similarity_key[key]
        for group_key in group_keys:
            self._groups[group_key] = self._build_group(group_key)
        self._referrals = None

    def write_tables(self, directory: Path) -> None:
        """Write `referrals.csv` and `patients.csv` into `directory`, each atomically."""
        groups = self._groups.values()
        referral_lines = _sort(item for group in groups for item in group.keyed_referral_lines)
        write_csv_lines(directory / REFERRALS_FILE, self.columns, referral_lines)
        patient_lines = _sort(group.keyed_patient_lines for group in groups)
        write_csv_lines(directory / PATIENTS_FILE, PATIENT_COLUMNS, patient_lines)

    def _get_group_key(self, index: int) -> _GroupKey:
        return self.images[index].result.patient or index

    def _find_possible_images(self, key: str) -> list[ExamImage]:
        """Return images that need action and may belong to a patient with similarity `key`.

        Two of different patients suffice: for any patient, one of them is then another's.
        """
        images_by_group: dict[_GroupKey, ExamImage] = {}
        for index in self._indices_by_possible_key[key]:
            image = self.images[index]
            if get_image_outcome(image).rank <= Outcome.REFER.rank or image.flag == Flag.ERROR:
                images_by_group.setdefault(self._get_group_key(index), image)
        return list(images_by_group.values())[:2]

    def _get_group_inputs(self, group_key: _GroupKey) -> _GroupInputs:
        """Return a group's images, its row of the patient list, and an image that may be its."""
        patient = group_key if isinstance(group_key, str) else ""
        images = [self.images[index] for index in self._indices_by_group[group_key]]
        candidates = (
            self._possible_images.get(images[0].identity.similarity_key) if images else None
        )
        other_images = [item for item in candidates or () if item.result.patient != patient]
        return images, self.patient_list.patients.get(patient), next(iter(other_images), None)

    def _reuse_group(self, group_key: _GroupKey, previous: ReferralList | None) -> _Group | None:
        if previous is None:
            return None
        previous_key = group_key
        if isinstance(group_key, int):
            previous_key = previous._indices_by_image_key.get(self.images[group_key].key, -1)
        group = previous._groups.get(previous_key)
        return group if group and group.inputs == self._get_group_inputs(group_key) else None

    def _build_group(self, group_key: _GroupKey) -> _Group:
        patient = group_key if isinstance(group_key, str) else ""
        inputs = self._get_group_inputs(group_key)
        images, listed_patient, possible_image = inputs
        latest_listed_date = max(listed_patient.dates, default="") if listed_patient else ""
        if not images:
            exam = Exam(patient=patient, date=latest_listed_date, images=())
            referral = self._build_referral(exam, None, None, listed_patient)
            if similar_ids := self._groups_by_similarity_key.get(get_similarity_key(patient)):
                note = f"There are images with the similar id {min(map(str, similar_ids))}."
                referral = replace(referral, reason=f"{referral.reason} {note}")
            return _Group(
                inputs=inputs, referrals=[referral], patient_rows=[], columns=self.columns
            )

        exams = group_into_exams(patient, images)
        previous_exams = [None, *(exam if exam.date else None for exam in exams[:-1])]
        referrals = [
            self._build_referral(exam, previous_exam, possible_image, listed_patient)
            for exam, previous_exam in zip(exams, previous_exams, strict=True)
        ]
        latest_exam = exams[-1]
        if latest_exam.date and latest_listed_date > latest_exam.date:
            note = f"No image was found for the listed visit on {latest_listed_date}."
            referrals[-1] = replace(referrals[-1], reason=f"{referrals[-1].reason} {note}")
        has_both_eyes = all(latest_exam.get_images(eye) for eye in Laterality)
        patient_rows = build_patient_rows(images, has_both_eyes and possible_image is None)
        return _Group(
            inputs=inputs, referrals=referrals, patient_rows=patient_rows, columns=self.columns
        )

    def _build_referral(
        self,
        exam: Exam,
        previous_exam: Exam | None,
        possible_image: ExamImage | None,
        listed_patient: ListedPatient | None,
    ) -> Referral:
        finding = assess_exam(exam, possible_image)
        details = listed_patient.get_details(exam.date) if listed_patient else {}
        return Referral(
            exam=exam,
            outcome=finding.outcome,
            reason=finding.text,
            decided_by=list_deciders(finding.images),
            previous_exam=previous_exam,
            change=assess_change(previous_exam, exam) if previous_exam else None,
            details={self._detail_columns[header]: value for header, value in details.items()},
        )


def _get_sort_key(referral: Referral) -> _SortKey:
    """Order by outcome, then by the worst flag and the highest `p_pdr` of the exam."""
    exam = referral.exam
    flag_rank = exam.images[0].flag.rank if exam.images else len(Flag)
    if referral.outcome == Outcome.REFER and flag_rank != Flag.REVIEW.rank:
        flag_rank = Flag.NO_PDR_FOUND.rank  # A poor image does not make a referral more urgent.
    p_pdr = max((image.result.p_pdr or 0.0 for image in exam.images), default=0.0)
    return referral.outcome.rank, flag_rank, -p_pdr, exam.patient, exam.date


def _sort[Value](keyed_values: Iterable[tuple[object, Value]]) -> list[Value]:
    return [value for _, value in sorted(keyed_values, key=itemgetter(0))]
