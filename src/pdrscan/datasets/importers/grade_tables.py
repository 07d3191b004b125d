"""Reading a table that names one image per row."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.datasets.importers.item import ImportItem
from pdrscan.datasets.importers.source import ImportSource, SourceTree
from pdrscan.utils.tables import TableRow, load_table


def read_rows(table_path: Path, key_column: str, *other_columns: str) -> list[TableRow]:
    """Return the rows of a table, or raise `DatasetError` if it lacks one of the columns."""
    table = load_table(table_path, [key_column])
    for column in other_columns:
        if column not in table.headers:
            raise DatasetError(f"{table_path}: has no column '{column}'")
    return table.rows


def read_grade_table(
    source: ImportSource,
    table_path: Path,
    images: SourceTree,
    *,
    image_column: str,
    grade_column: str,
    preferred_directory: str = "",
) -> Iterator[ImportItem]:
    """Yield an item, named after its file, for each row whose image is in `images`.

    Args:
        source: Collects the missing images.
        table_path: The table.
        images: Where the images are.
        image_column: The column of image names.
        grade_column: The column of ICDR grades.
        preferred_directory: The directory that is searched first.
    """
    for row in read_rows(table_path, image_column, grade_column):
        names = list_image_names(row[image_column], preferred_directory)
        if path := source.locate_image(images, *names, location=format_location(table_path, row)):
            yield ImportItem(path=path, name=path.stem, cells={"grade": row[grade_column]})


def list_image_names(name: str, preferred_directory: str) -> Sequence[str]:
    """Return the names under which to search for an image, in order."""
    return (f"{preferred_directory}/{name}", name) if preferred_directory else (name,)


def format_location(table_path: Path, row: TableRow) -> str:
    """Return the file and line of `row`, for messages."""
    return f"{table_path}, line {row.line}"
