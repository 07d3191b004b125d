"""Reading CSV and xlsx tables as people save them, and writing CSV that holds no formula."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pdrscan.core.errors import TableError
from pdrscan.utils.filesystem import write_atomically

SEPARATORS = ",;\t|"
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
MAX_HEADER_ROW = 50
XLSX_SIGNATURE = b"PK\x03\x04"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"

_CODE_FENCE = re.compile(r"\s*(```|~~~)\w*\s*")
_MARKDOWN_RULE = re.compile(r":?-{3,}:?")
_PARENTHESIZED_SUFFIX = re.compile(r"\s*\(.*\)\s*$")
_INVISIBLE_CHARACTERS = str.maketrans({"\xa0": " "} | dict.fromkeys("\0\u200b\ufeff"))

type ColumnAliases = Mapping[str, Sequence[str]]
type _Record = tuple[int, list[str]]  # line number and cells


@dataclass(frozen=True, slots=True)
class TableRow:
    """One data row. `row[column]` is "" for a column that the table lacks."""

    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


@dataclass(frozen=True, kw_only=True)
class Table:
    """Data rows, and the header cell as typed for each normalized column name."""

    headers: dict[str, str]
    rows: list[TableRow]


def normalize_name(text: str) -> str:
    """Return the one name for spellings such as `Label By`, `label-by` and `label_by`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip().lower())


def load_table(
    path: Path, key_columns: Collection[str], aliases: ColumnAliases | None = None
) -> Table:
    """Read a CSV or xlsx table, skipping title rows, empty rows and repeated headers.

    Args:
        path: The file. Its format is recognized by content.
        key_columns: Column names, of which the header row must have at least one.
        aliases: Other header spellings by column name, in order of preference. Letter case,
            punctuation and a trailing parenthesis are ignored. The column's own name is
            preferred to all, unless it is listed among them.

    Returns:
        The table, with every cell as stripped text.

    Raises:
        TableError: The file is unreadable, or has no header row, a repeated column, a row with
            more cells than columns, or several worksheets with a header row.
    """
    aliases = aliases or {}
    content = _read_content(path)
    if content.startswith(XLSX_SIGNATURE):
        sheets = _read_workbook(path, content)
    else:
        lines = _decode_lines(path, content)
        split_lines = [_split_line(line) for line in lines[:MAX_HEADER_ROW]]
        header_index = _find_header_index(split_lines, key_columns, aliases)
        sheets = {} if header_index is None else {"": _parse_csv(path, lines, header_index)}
    tables = {}
    for sheet_name, records in sheets.items():
        first_rows = [cells for _, cells in records[:MAX_HEADER_ROW]]
        if (header_index := _find_header_index(first_rows, key_columns, aliases)) is not None:
            tables[sheet_name] = records[header_index:]
    if not tables:
        expected = " or ".join(f"'{column}'" for column in key_columns)
        raise TableError(f"{path}: no header row with a column named {expected}")
    if len(tables) > 1:
        raise TableError(
            f"{path}: the worksheets {', '.join(map(repr, tables))} each have a table; "
            "hide or delete all but one"
        )
    (_, header_cells), *records = next(iter(tables.values()))
    columns = resolve_column_names(header_cells, aliases)
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise TableError(f"{path}: the column '{repeated[0]}' appears twice")
    data_records = (record for record in records if not _is_header(record[1], header_cells))
    return Table(
        headers={name: cell for name, cell in zip(columns, header_cells, strict=True) if name},
        rows=_build_rows(path, columns, data_records),
    )


def read_table(path: Path, key_column: str, aliases: ColumnAliases | None = None) -> list[TableRow]:
    """Return the rows that `load_table` finds under a header with `key_column`."""
    return load_table(path, [key_column], aliases).rows


def read_headerless_table(path: Path, columns: Sequence[str]) -> list[TableRow]:
    """Read a CSV file, or the first worksheet of an xlsx file, that has no header row.

    Args:
        path: The file.
        columns: The names to give to its columns.

    Returns:
        The rows that are not empty.

    Raises:
        TableError: The file is unreadable, or a row has more cells than `columns`.
    """
    content = _read_content(path)
    if content.startswith(XLSX_SIGNATURE):
        records = next(iter(_read_workbook(path, content).values()), [])
    else:
        lines = _decode_lines(path, content)
        start_index = next((index for index, line in enumerate(lines) if line.strip()), None)
        records = [] if start_index is None else _parse_csv(path, lines, start_index)
    return _build_rows(path, columns, records)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a UTF-8 CSV file atomically.

    Args:
        path: The file to create or replace.
        columns: The header row.
        rows: Values by column name. None or a missing value gives an empty cell.
    """
    write_csv_lines(path, columns, (format_csv_line(map(row.get, columns)) for row in rows))


def write_csv_lines(path: Path, columns: Sequence[str], lines: Iterable[str]) -> None:
    """Write a header row and `lines`, which `format_csv_line` gave, atomically."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.write(format_csv_line(columns))
        file.writelines(lines)


def format_csv_line(values: Iterable[object]) -> str:
    """Return one CSV line. Text that a spreadsheet would run as a formula gets a leading `'`."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(
        f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value
        for value in values
    )
    return buffer.getvalue()


def _read_content(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from error
    if content.startswith(OLE_SIGNATURE):
        raise TableError(f"{path}: an .xls or password-protected workbook; save it as plain .xlsx")
    return content


def _read_workbook(path: Path, content: bytes) -> dict[str, list[_Record]]:
    from pdrscan.utils.workbooks import read_worksheets  # openpyxl is slow to import

    return {
        sheet_name: list(enumerate(([_clean_cell(cell) for cell in row] for row in rows), start=1))
        for sheet_name, rows in read_worksheets(path, content).items()
    }


def _decode_lines(path: Path, content: bytes) -> list[str]:
    """Return the lines of a text file, with Markdown code fences replaced by empty lines."""
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError as error:
        raise TableError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or .xlsx") from error
    return ["\n" if _CODE_FENCE.fullmatch(line) else line for line in lines]


def _detect_separator(line: str) -> str:
    return max(SEPARATORS, key=line.count)


def _split_line(line: str) -> list[str]:
    return [_clean_cell(cell).strip('"') for cell in line.split(_detect_separator(line))]


def _parse_csv(path: Path, lines: list[str], start_index: int) -> list[_Record]:
    separator = _detect_separator(lines[start_index])
    reader = csv.reader(
        lines[start_index:], delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        return [(start_index + reader.line_num, list(map(_clean_cell, row))) for row in reader]
    except csv.Error as error:
        raise TableError(f"{path}, line {start_index + reader.line_num}: {error}") from error


def _clean_cell(cell: str) -> str:
    """Remove padding, invisible characters and the `'` that `format_csv_line` adds."""
    cell = cell.translate(_INVISIBLE_CHARACTERS).strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES) else cell


def _find_header_index(
    rows: Sequence[list[str]], key_columns: Collection[str], aliases: ColumnAliases
) -> int | None:
    """Return the index of the first row with a key column and the most known columns."""
    known_columns = {*key_columns, *aliases}
    known_counts = {}
    for index, cells in enumerate(rows):
        columns = set(resolve_column_names(cells, aliases))
        if not columns.isdisjoint(key_columns):
            known_counts[index] = len(columns & known_columns)
    return max(known_counts, key=known_counts.__getitem__, default=None)


def resolve_column_names(header_cells: Sequence[str], aliases: ColumnAliases) -> list[str]:
    """Return the column name of each header cell, applying `aliases` as `load_table` does."""
    columns = [normalize_name(cell) for cell in header_cells]
    cell_keys = [_get_alias_key(cell) for cell in header_cells]
    for column, spellings in aliases.items():
        preferred_spellings = spellings if column in spellings else (column, *spellings)
        alias_keys = map(_get_alias_key, preferred_spellings)
        if best_key := next((key for key in alias_keys if key in cell_keys), None):
            for index, key in enumerate(cell_keys):
                if key == best_key:
                    columns[index] = column
                elif columns[index] == column:  # displaced by a preferred spelling
                    columns[index] = f"other_{column}"
    return columns


def _get_alias_key(header_cell: str) -> str:
    return re.sub(r"[\W_]+", "", normalize_name(_PARENTHESIZED_SUFFIX.sub("", header_cell)))


def _is_header(cells: list[str], header_cells: list[str]) -> bool:
    return len(cells) == len(header_cells) and all(
        cell.lower() == header_cell.lower()
        for cell, header_cell in zip(cells, header_cells, strict=True)
    )


def _build_rows(path: Path, columns: Sequence[str], records: Iterable[_Record]) -> list[TableRow]:
    rows = []
    for line, cells in records:
        if all(_MARKDOWN_RULE.fullmatch(cell) for cell in cells if cell):  # also an empty row
            continue
        if any(cells[len(columns) :]):
            raise TableError(
                f"{path}, line {line}: {len(cells)} cells under {len(columns)} columns"
            )
        rows.append(TableRow(line, dict(zip(columns, cells, strict=False))))
    return rows
