import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdrscan.core.errors import TableError
from pdrscan.utils.tables import load_table, read_headerless_table, read_table, write_table

EXPECTED_CELLS = [{"image": "a.jpg", "patient": "van Dam"}, {"image": "b.jpg", "patient": "0071"}]


def get_cells(rows):
    return [{name: row[name] for name in ("image", "patient")} for row in rows]


def save_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_sheet.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save(path)
    return workbook


@pytest.mark.parametrize(
    "text",
    [
        "image,patient\na.jpg,van Dam\nb.jpg,0071",
        "\ufeffExport\r\n\r\nImage;PATIENT \r\na.jpg;van Dam\r\n;\r\nb.jpg; 0071\r\n",
        "image\tpatient\ra.jpg\tvan Dam\rimage\tpatient\rb.jpg\t0071\r",
        "```csv\nimage,patient\na.jpg,van Dam\nb.jpg,0071\n```\n",
        "| image | patient |\n|---|:---:|\n| a.jpg | van Dam |\n| b.jpg | 0071 |\n",
        "image\xa0,patient\na.jpg,van\xa0Dam\nb.jpg,\xa00071\u200b\n",
    ],
    ids=["plain", "title", "repeated_header", "fence", "markdown", "no_break_space"],
)
def test_read_table_accepts_csv_variant(text, tmp_path):
    (tmp_path / "table.csv").write_bytes(text.encode())
    assert get_cells(read_table(tmp_path / "table.csv", "image")) == EXPECTED_CELLS


def test_read_table_reads_xlsx_as_displayed(tmp_path):
    path = tmp_path / "table.xlsx"
    rows = [["Week 10"], [], ["Image", "Patient", "Date"], ["a.jpg", "van Dam"]]
    workbook = save_workbook(
        path, Notes=[["none"]], List=[*rows, ["b.jpg", 71, datetime.date(2026, 3, 4)]]
    )
    workbook["List"]["B5"].number_format = "0000"
    workbook.save(path)
    table_rows = read_table(path, "image")
    assert get_cells(table_rows) == EXPECTED_CELLS
    assert table_rows[1]["date"] == "2026-03-04"
    assert table_rows[1].line == 5


def test_read_table_rejects_two_worksheets_with_tables(tmp_path):
    save_workbook(tmp_path / "table.xlsx", March=[["image"], ["a"]], April=[["image"], ["b"]])
    with pytest.raises(TableError, match="'March', 'April'"):
        read_table(tmp_path / "table.xlsx", "image")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "no header row"),
        (b"image,Image\n", "'image' appears twice"),
        (b"image\na,b\n", "line 2: 2 cells"),
        (b"image\n\xe9\n", "not UTF-8"),
        (b"PK\x03\x04truncated", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0", "password-protected"),
    ],
)
def test_read_table_names_cause_of_error(content, expected_message, tmp_path):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(TableError, match=expected_message):
        read_table(tmp_path / "table", "image")


def test_load_table_prefers_first_alias(tmp_path):
    (tmp_path / "table.csv").write_text("Patient,Patient-ID (MRN)\nJane Doe,0071\n")
    table = load_table(tmp_path / "table.csv", ["patient"], {"patient": ("patient_id", "patient")})
    assert table.rows[0].cells == {"other_patient": "Jane Doe", "patient": "0071"}
    assert table.headers["other_patient"] == "Patient"


def test_read_headerless_table_skips_fence(tmp_path):
    (tmp_path / "table.csv").write_text("```\na.jpg;van Dam\nb.jpg;0071\n```\n")
    rows = read_headerless_table(tmp_path / "table.csv", ["image", "patient"])
    assert get_cells(rows) == EXPECTED_CELLS


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text('=+-@,;"\nab1é', min_size=1).filter(lambda text: text == text.strip()))
def test_write_table_round_trip(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(path, ["image", "note"], [{"image": "a", "note": text}])
    assert read_table(path, "image")[0]["note"] == text


def test_write_table_escapes_formulas(tmp_path):
    write_table(tmp_path / "table.csv", ["=a", "b"], [{"=a": "=1+1", "b": -1}])
    assert (tmp_path / "table.csv").read_text() == "'=a,b\n'=1+1,-1\n"
