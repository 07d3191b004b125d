"""Reading the cells of an xlsx workbook as text."""

import datetime
import io
import re
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl

from pdrscan.core.errors import TableError

MAX_EXACT_NUMBER = 10**15  # A spreadsheet keeps 15 significant digits.
_ZERO_PADDED_FORMAT = re.compile(r"0{2,}")


def read_worksheets(path: Path, content: bytes) -> dict[str, list[list[str]]]:
    """Return the rows of each visible worksheet, by worksheet name.

    A date is given in ISO 8601, a formula as its stored value, and a number with the leading
    zeros that its format displays.

    Args:
        path: The file's path, for error messages.
        content: The file's bytes.

    Raises:
        TableError: `content` is not an xlsx workbook.
    """
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and unsupported extensions
            closing(
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            ) as workbook,
        ):
            return {
                worksheet.title: _read_rows(worksheet)
                for worksheet in workbook.worksheets
                if worksheet.sheet_state == "visible"
            }
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML parsers raise.
        raise TableError(f"{path}: not a readable .xlsx workbook ({error})") from error


def _read_rows(worksheet: Any) -> list[list[str]]:
    worksheet.reset_dimensions()  # Some programs store a wrong size, which would truncate rows.
    return [[_format_cell(cell) for cell in row] for row in worksheet.iter_rows()]


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(sep=" ", timespec="seconds").removesuffix(" 00:00:00")
        case int() | float() if abs(value) >= MAX_EXACT_NUMBER:
            return f"{value:.14E}"
        case int() | float() if value.is_integer():
            is_padded = _ZERO_PADDED_FORMAT.fullmatch(cell.number_format or "")
            return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return str(value)
