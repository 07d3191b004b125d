"""Readers of public data sets that have grades and no masks, in their makers' layouts."""

import logging
from collections.abc import Iterator

from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import GRADES, Laterality, Split
from pdrscan.datasets.importers.grade_tables import (
    format_location,
    list_image_names,
    read_grade_table,
    read_rows,
)
from pdrscan.datasets.importers.item import ImportItem, create_grade_cells, create_split_cells
from pdrscan.datasets.importers.source import ImportSource
from pdrscan.datasets.mask_index import get_stem
from pdrscan.utils.tables import normalize_name

logger = logging.getLogger(__name__)

IDRID_SPLIT_DIRECTORIES = {Split.TRAIN: "Training Set", Split.TEST: "Testing Set"}
DDR_SPLIT_DIRECTORIES = {Split.TRAIN: "train", Split.VAL: "valid", Split.TEST: "test"}
GRADES_BY_DIRECTORY = {grade: grade for grade in (*GRADES, "5")} | {
    "no_dr": "0",
    "mild": "1",
    "moderate": "2",
    "severe": "3",
    "proliferate_dr": "4",
    "proliferative_dr": "4",
    "ungradable": "5",
}


def read_eyepacs(source: ImportSource) -> Iterator[ImportItem]:
    """Read Kaggle's EyePACS. With the published test labels, the makers' split is kept."""
    tables = {Split.TRAIN: source.tree.require_file("trainLabels.csv")}
    if test_tables := source.tree.find_files("retinopathy_solution.csv"):
        tables[Split.TEST] = test_tables[0]
    for split, table_path in tables.items():
        for item in read_grade_table(
            source,
            table_path,
            source.images,
            image_column="image",
            grade_column="level",
            preferred_directory=split,
        ):
            if test_tables:
                item.cells["split"] = split
            yield item


def read_aptos(source: ImportSource) -> Iterator[ImportItem]:
    """Read APTOS 2019."""
    return read_grade_table(
        source,
        source.tree.require_file("train.csv"),
        source.images,
        image_column="id_code",
        grade_column="diagnosis",
        preferred_directory="train_images",
    )


def read_idrid(source: ImportSource) -> Iterator[ImportItem]:
    """Read IDRiD's disease grading task."""
    # The whole download repeats the directory names for each of its three tasks.
    task_directories = source.tree.find_directories("Disease Grading")
    task = source.tree.get_subtree(task_directories[0]) if task_directories else source.tree
    tables = [path for path in task.require_subtree("Groundtruths").files if path.suffix == ".csv"]
    for split, directory_name in IDRID_SPLIT_DIRECTORIES.items():
        table_path = next((path for path in tables if split in path.name.lower()), None)
        if table_path is None:
            raise DatasetError(f"{task.root}: 'Groundtruths' has no CSV file for split '{split}'")
        images = source.select_images("Original Images", task).require_subtree(directory_name)
        for item in read_grade_table(
            source, table_path, images, image_column="image_name", grade_column="retinopathy_grade"
        ):
            item.name = f"{split}_{item.name}"
            item.cells["split"] = split
            yield item


def read_ddr(source: ImportSource) -> Iterator[ImportItem]:
    """Read DDR's grading task, whose tables have a name and a grade separated by a space."""
    for split, directory_name in DDR_SPLIT_DIRECTORIES.items():
        table_path = source.tree.require_file(f"{directory_name}.txt")
        lines = table_path.read_text("utf-8-sig", errors="replace").splitlines()
        for line_number, line in enumerate(lines, start=1):
            location = f"{table_path}, line {line_number}"
            if not (fields := line.rsplit(maxsplit=1)):
                continue
            if len(fields) < 2:
                raise DatasetError(f"{location}: expected a file name and a grade, not '{line}'")
            names = list_image_names(fields[0].strip(), directory_name)
            if path := source.locate_image(source.images, *names, location=location):
                cells = create_grade_cells(fields[1]) | {"split": split}
                yield ImportItem(path=path, name=path.stem, cells=cells)


def read_messidor_2(source: ImportSource) -> Iterator[ImportItem]:
    """Read Messidor-2 with the adjudicated grades of Krause et al."""
    table_path = source.tree.require_file("messidor_data.csv")
    identities = _read_messidor_pairs(source)
    for row in read_rows(table_path, "image_id", "adjudicated_dr_grade", "adjudicated_gradable"):
        names = list_image_names(row["image_id"], "IMAGES")
        location = format_location(table_path, row)
        if path := source.locate_image(source.images, *names, location=location):
            cells = identities.get(path.stem.casefold(), {}) | {
                "gradable": {"0": "no", "1": "yes"}.get(row["adjudicated_gradable"], ""),
                "grade": row["adjudicated_dr_grade"],
            }
            yield ImportItem(path=path, name=path.stem, cells=cells)


def read_class_directories(source: ImportSource) -> Iterator[ImportItem]:
    """Read `<class>/<image>`, also below `train`, `val` and `test`."""
    for path in source.tree.images:
        *directories, _ = path.relative_to(source.tree.root).parts
        if not directories:
            raise DatasetError(f"{path}: is in no class directory")
        class_name = normalize_name(directories[-1])
        grade = GRADES_BY_DIRECTORY.get(class_name)
        cells = create_grade_cells(grade) if grade else {"category": class_name}
        cells |= create_split_cells(directories[:-1])
        yield ImportItem(path=path, name=source.tree.get_item_name(path), cells=cells)


def _read_messidor_pairs(source: ImportSource) -> dict[str, dict[str, str]]:
    """Return the `patient` and `eye` cells by case-folded file stem."""
    table_paths = source.tree.find_files("messidor-2.csv")
    if not table_paths:
        logger.warning("%s: no messidor-2.csv, so the patients are unknown", source.path)
        return {}
    return {
        get_stem(row[eye]).casefold(): {"patient": f"messidor_{get_stem(row['left'])}", "eye": eye}
        for row in read_rows(table_paths[0], Laterality.LEFT, Laterality.RIGHT)
        for eye in Laterality
    }
