"""Reading the rows of a manifest or patient list, under the headers that people type."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from pdrscan.core.errors import TableError
from pdrscan.core.labels import Laterality
from pdrscan.screening.filenames import is_placeholder_id, parse_eye
from pdrscan.utils.dates import DateError, DateOrder, parse_dates
from pdrscan.utils.tables import Table, TableRow, load_table

COLUMN_ALIASES = {
    "image": (
        *("image_path", "file_path", "image_file", "image_file_name", "file_name", "image_name"),
        *("file", "path", "photo", "photograph", "picture", "image_id"),
    ),
    # `Patient` beside `Patient ID` holds the name.
    "patient": (
        *("patient_id", "patient_number", "patient_no", "pat_id", "pid", "mrn"),
        *("medical_record_number", "hospital_number", "hospital_no", "subject_id"),
        *("participant_id", "patient", "subject", "nhs_number"),
    ),
    "eye": ("laterality", "image_laterality", "side", "eye_side", "left_right", "od_os"),
    "date": (
        *("visit_date", "exam_date", "examination_date", "study_date", "screening_date"),
        *("capture_date", "acquisition_date", "image_date", "photo_date", "date_taken"),
        *("date_of_visit", "date_of_exam", "appointment_date", "date"),
    ),
}

_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_DATE_FORMAT = re.compile(r"\(\s*([dmy])\1+\W?([dmy])\2+\W?([dmy])\3+\s*\)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, slots=True)
class ManifestRow:
    """One row. `details` holds its further cells by header."""

    line: int
    image: str
    patient: str
    eye: Laterality | None
    date: str
    details: dict[str, str]

    @property
    def statement(self) -> str:
        """What the row says about its image, as a key that survives reordering of the rows."""
        return "\n".join((self.image, self.patient, self.eye or "", self.date))


def read_manifest_rows(path: Path) -> tuple[tuple[str, ...], list[ManifestRow]]:
    """Read a CSV or xlsx table.

    Returns:
        The headers of the further columns, and the rows.

    Raises:
        TableError: The table is unreadable or identifies nothing, or a cell is no valid patient
            id, eye or unambiguous date.
    """
    table = load_table(path, ("image", "patient", "id"), COLUMN_ALIASES)
    has_images = "image" in table.headers
    # Beside an `image` column, `ID` is as likely to number the rows.
    patient_column = "patient" if has_images or "patient" in table.headers else "id"
    identity_columns = {patient_column, "date", *(("image", "eye") if has_images else ())}
    headers = {name: text for name, text in table.headers.items() if name not in identity_columns}
    dates = _parse_date_column(path, table)
    rows = [
        ManifestRow(
            line=row.line,
            image=row["image"],
            patient=_parse_patient(path, row, patient_column),
            eye=_parse_eye_cell(path, row) if has_images else None,
            date=dates[row["date"]],
            details={header: row[name] for name, header in headers.items()},
        )
        for row in table.rows
    ]
    if not any(row.patient or (row.image and (row.eye or row.date)) for row in rows):
        expected = "a 'patient', an 'eye' or a 'date'" if has_images else "a 'patient'"
        raise TableError(f"{path}: no row has {expected}")
    return tuple(headers.values()), rows


def _parse_patient(path: Path, row: TableRow, column: str) -> str:
    patient = unicodedata.normalize("NFKC", row[column])
    if _ROUNDED_NUMBER.fullmatch(patient):
        raise TableError(
            f"{path}, line {row.line}: a spreadsheet has rounded the patient id to '{patient}'; "
            "format the column as text and enter the ids again"
        )
    return "" if is_placeholder_id(patient) else patient


def _parse_eye_cell(path: Path, row: TableRow) -> Laterality | None:
    eye = parse_eye(row["eye"])
    if eye is None and not is_placeholder_id(row["eye"]):
        raise TableError(
            f"{path}, line {row.line}: eye must be left, right or blank, not '{row['eye']}'"
        )
    return eye


def _parse_date_column(path: Path, table: Table) -> dict[str, str]:
    """Return the ISO 8601 date of each distinct cell. The header may state the field order."""
    header = table.headers.get("date", "")
    stated_format = _DATE_FORMAT.search(header)
    order_name = "".join(stated_format.groups()).lower() if stated_format else ""
    order = DateOrder(order_name) if order_name in DateOrder else None
    parsed_dates = parse_dates((row["date"] for row in table.rows), order)
    dates = {}
    for row in table.rows:
        date = parsed_dates[row["date"]]
        if isinstance(date, DateError) and not is_placeholder_id(row["date"]):
            advice = "write dates as YYYY-MM-DD"
            if date.is_ambiguous:
                advice += f", or name the column '{header} (DD/MM/YYYY)' or '{header} (MM/DD/YYYY)'"
            raise TableError(f"{path}, line {row.line}, column '{header}': {date}; {advice}")
        dates[row["date"]] = date if isinstance(date, str) else ""
    return dates
