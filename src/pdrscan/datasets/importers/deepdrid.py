"""The reader of DeepDRiD: regular and ultra-wide-field images, each in three splits."""

from collections.abc import Iterator
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import ImageType, Laterality, Split
from pdrscan.datasets.importers.grade_tables import format_location, read_rows
from pdrscan.datasets.importers.item import ImportItem, create_grade_cells
from pdrscan.datasets.importers.source import ImportSource
from pdrscan.screening.filenames import parse_eye
from pdrscan.utils.tables import TableRow

# File name, split, image type, and the column of grades ("" where each eye has its own).
TABLES = (
    ("regular-fundus-training.csv", Split.TRAIN, ImageType.STANDARD, ""),
    ("regular-fundus-validation.csv", Split.VAL, ImageType.STANDARD, ""),
    ("Challenge1_labels.xlsx", Split.TEST, ImageType.STANDARD, "dr_levels"),
    ("ultra-widefield-training.csv", Split.TRAIN, ImageType.WIDE_FIELD, "dr_level"),
    ("ultra-widefield-validation.csv", Split.VAL, ImageType.WIDE_FIELD, "dr_level"),
    ("Challenge3_labels.xlsx", Split.TEST, ImageType.WIDE_FIELD, "uwf_dr_levels"),
)
TEST_QUALITY_TABLE = "Challenge2_labels.xlsx"
EYE_GRADE_COLUMNS = {eye: f"{eye}_eye_dr_level" for eye in Laterality}
# The makers call half of their images poor, so only their `good` decides `gradable`.
QUALITY_CELLS = {
    "0": {"makers_quality": "poor"},
    "1": {"makers_quality": "good", "gradable": "yes"},
}


def read_deepdrid(source: ImportSource) -> Iterator[ImportItem]:
    """Read whichever of DeepDRiD's six parts are present."""
    if not any(source.tree.find_files(name) for name, *_ in TABLES):
        raise DatasetError(f"{source.path}: has no '{TABLES[0][0]}'")
    for name, split, image_type, grade_column in TABLES:
        for table_path in source.tree.find_files(name)[:1]:
            for item in _read_part(source, table_path, image_type, grade_column):
                item.cells["split"] = split
                yield item


def _read_part(
    source: ImportSource, table_path: Path, image_type: ImageType, grade_column: str
) -> Iterator[ImportItem]:
    # The regular and wide-field parts reuse the same patient numbers and file names.
    prefix = "wide_" if image_type == ImageType.WIDE_FIELD else ""
    directories = source.images.find_directories(table_path.parent.name)
    images = source.images.get_subtree(directories[0]) if directories else source.images
    qualities = {}
    if not prefix and (quality_path := table_path.with_name(TEST_QUALITY_TABLE)).exists():
        quality_rows = read_rows(quality_path, "image_id", "overall_quality")
        qualities = {row["image_id"]: row["overall_quality"] for row in quality_rows}
    grade_columns = [grade_column] if grade_column else list(EYE_GRADE_COLUMNS.values())
    for row in read_rows(table_path, "image_id", *grade_columns):
        image_id = row["image_id"]
        patient, _, view = image_id.partition("_")
        names = f"{patient}/{view}", image_id  # two files lack the patient number
        if path := source.locate_image(images, *names, location=format_location(table_path, row)):
            cells = {
                "patient": f"deepdrid_{prefix}{patient}",
                "eye": _resolve_eye(view, row),
                "field": image_type,
                **QUALITY_CELLS.get(qualities.get(image_id, row["overall_quality"]), {}),
                **create_grade_cells(max(row[column] for column in grade_columns)),
            }
            yield ImportItem(path=path, name=f"{prefix}{image_id}", cells=cells)


def _resolve_eye(view: str, row: TableRow) -> str:
    """Return the eye of a view such as `l2`, or "" if the grade is in the other eye's column."""
    eyes = {parse_eye(view[:1])} | {eye for eye, column in EYE_GRADE_COLUMNS.items() if row[column]}
    return (eyes.pop() or "") if len(eyes) == 1 else ""
