"""Readers of public data sets that have lesion masks, in their makers' layouts."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from pdrscan.core.arrays import MaskImage
from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import GRADES, Lesion
from pdrscan.datasets.importers.grade_tables import format_location, read_grade_table, read_rows
from pdrscan.datasets.importers.grading_sets import DDR_SPLIT_DIRECTORIES, IDRID_SPLIT_DIRECTORIES
from pdrscan.datasets.importers.item import (
    ImportItem,
    LesionMasks,
    create_mask_loaders,
    create_split_cells,
)
from pdrscan.datasets.importers.source import ImportSource
from pdrscan.datasets.lesion_names import normalize_imported_lesion_name
from pdrscan.datasets.masks import IGNORE_VALUE, LESION_VALUE, read_mask_intensities
from pdrscan.imaging.io.reader import read_image
from pdrscan.utils.tables import read_headerless_table

DDR_LESIONS = {
    "MA": "microaneurysm",
    "HE": "haemorrhage",
    "EX": "hard_exudate",
    "SE": "cotton_wool",
}
IDRID_LESIONS = DDR_LESIONS | {"OD": Lesion.DISC}
FGADR_DIRECTORIES = {
    Lesion.NV: "Neovascularization_Masks",
    "irma": "IRMA_Masks",
    "haemorrhage": "Hemohedge_Masks",
    "hard_exudate": "HardExudate_Masks",
    "cotton_wool": "SoftExudate_Masks",
    "microaneurysm": "Microaneurysms_Masks",
}
FGADR_MASK_THRESHOLD = 128
RETINAL_LESIONS = (
    Lesion.NV,
    Lesion.FIBROUS,
    Lesion.PRERETINAL_HAEMORRHAGE,
    "vitreous_haemorrhage",
    "haemorrhage",
    "hard_exudate",
    "cotton_wool",
    "microaneurysm",
)
# MAPLES-DR grades on the Canadian scale: R4A is active PDR, R4S is treated, R6 is ungradable.
MAPLES_CELLS = {f"R{grade}": {"grade": grade} for grade in GRADES} | {
    "R4A": {"grade": "4"},
    "R4S": {"grade": "4", "category": "past_nv"},
    "R6": {"gradable": "no"},
}


def read_idrid_segmentation(source: ImportSource) -> Iterator[ImportItem]:
    """Read IDRiD's segmentation task."""
    ground_truth = source.tree.require_subtree("All Segmentation Groundtruths")
    task = source.tree.get_subtree(ground_truth.root.parent)
    for split, directory_name in IDRID_SPLIT_DIRECTORIES.items():
        mask_tree = ground_truth.require_subtree(directory_name)
        images = source.select_images("Original Images", task).require_subtree(directory_name)
        for path in images.images:
            masks = {
                lesion: create_mask_loaders(mask_tree.find_image(f"{path.stem}_{code}"))
                for code, lesion in IDRID_LESIONS.items()
            }
            name = f"{split}_{path.stem}"
            yield ImportItem(path=path, name=name, cells={"split": split}, masks=masks)


def read_ddr_segmentation(source: ImportSource) -> Iterator[ImportItem]:
    """Read DDR's lesion segmentation task, which has a mask file also for an absent lesion."""
    task = source.tree.require_subtree("lesion_segmentation")
    for split, directory_name in DDR_SPLIT_DIRECTORIES.items():
        part = task.require_subtree(directory_name)
        mask_tree = part.require_subtree("label")  # `segmentation label` in the validation set
        for path in part.require_subtree("image").images:
            masks = {
                lesion: create_mask_loaders(mask_path)
                for code, lesion in DDR_LESIONS.items()
                if (mask_path := mask_tree.find_image(f"{code}/{path.stem}"))
            }
            yield ImportItem(path=path, name=path.stem, cells={"split": split}, masks=masks)


def read_fgadr(source: ImportSource) -> Iterator[ImportItem]:
    """Read FGADR's Seg-set."""
    table_path = source.tree.require_file("DR_Seg_Grading_Label.csv")
    images = source.select_images("Original_Images")
    mask_trees = {
        lesion: source.tree.get_subtree(directories[0])
        for lesion, name in FGADR_DIRECTORIES.items()
        if (directories := source.tree.find_directories(name))
    }
    for row in read_headerless_table(table_path, ("image", "grade")):
        location = format_location(table_path, row)
        if not (path := source.locate_image(images, row["image"], location=location)):
            continue
        masks: LesionMasks = {}
        for lesion, mask_tree in mask_trees.items():
            mask_path = mask_tree.find_image(row["image"])
            masks[lesion] = [partial(_read_fgadr_mask, mask_path)] if mask_path else []
        # Most grade-4 images have no NV mask, although they may show NV. An ignored mask stays
        # unknown also where a recipe merges IRMA into NV.
        if row["grade"].startswith(GRADES[-1]) and not masks.get(Lesion.NV):
            masks[Lesion.NV] = [partial(_create_ignored_mask, path)]
        yield ImportItem(path=path, name=path.stem, cells={"grade": row["grade"]}, masks=masks)


def read_retinal_lesions(source: ImportSource) -> Iterator[ImportItem]:
    """Read Retinal-Lesions, with the makers' own grades."""
    mask_tree = source.tree.require_subtree("lesion_segs_896x896")
    for item in read_grade_table(
        source,
        source.tree.require_file("dr_grades.csv"),
        source.select_images("images_896x896"),
        image_column="image_id",
        grade_column="our_label",
    ):
        item.masks = {lesion: [] for lesion in RETINAL_LESIONS} | {
            normalize_imported_lesion_name(path.stem): create_mask_loaders(path)
            for path in mask_tree.get_subtree(mask_tree.root / item.name).images
        }
        yield item


def read_maples(source: ImportSource) -> Iterator[ImportItem]:
    """Read MAPLES-DR, whose images are Messidor's."""
    if not source.has_image_directory:
        raise DatasetError(
            f"{source.path}: MAPLES-DR has no images; name Messidor's directory with --images"
        )
    source.tree.require_file("diagnosis.csv")
    for table_path in source.tree.find_files("diagnosis.csv"):
        mask_trees = {
            normalize_imported_lesion_name(directory.name): source.tree.get_subtree(directory)
            for directory in sorted(table_path.parent.glob("[!.]*/"))
        }
        for row in read_rows(table_path, "name", "dr"):
            location = format_location(table_path, row)
            if (label_cells := MAPLES_CELLS.get(row["dr"].upper())) is None:
                raise DatasetError(
                    f"{location}: DR must be one of {', '.join(MAPLES_CELLS)}, not '{row['dr']}'"
                )
            if path := source.locate_image(source.images, row["name"], location=location):
                masks = {
                    lesion: create_mask_loaders(mask_path)
                    for lesion, mask_tree in mask_trees.items()
                    if (mask_path := mask_tree.find_image(row["name"]))
                }
                cells = label_cells | create_split_cells([table_path.parent.name])
                yield ImportItem(path=path, name=path.stem, cells=cells, masks=masks)


def _read_fgadr_mask(path: Path) -> MaskImage:
    return (read_mask_intensities(path) >= FGADR_MASK_THRESHOLD) * np.uint8(LESION_VALUE)


def _create_ignored_mask(image_path: Path) -> MaskImage:
    image = read_image(image_path, min_side=1)
    return np.full((image.height, image.width), IGNORE_VALUE, np.uint8)
