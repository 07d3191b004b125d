"""The reader of each layout, by the name that `pdrscan data import` takes."""

from collections.abc import Callable, Iterator

from pdrscan.datasets.importers import grading_sets, lesion_sets
from pdrscan.datasets.importers.coco import read_coco
from pdrscan.datasets.importers.deepdrid import read_deepdrid
from pdrscan.datasets.importers.item import ImportItem
from pdrscan.datasets.importers.labelme import read_labelme
from pdrscan.datasets.importers.odir import read_odir
from pdrscan.datasets.importers.source import ImportSource

READERS: dict[str, Callable[[ImportSource], Iterator[ImportItem]]] = {
    "eyepacs": grading_sets.read_eyepacs,
    "aptos": grading_sets.read_aptos,
    "idrid": grading_sets.read_idrid,
    "idrid-segmentation": lesion_sets.read_idrid_segmentation,
    "ddr": grading_sets.read_ddr,
    "ddr-segmentation": lesion_sets.read_ddr_segmentation,
    "odir": read_odir,
    "deepdrid": read_deepdrid,
    "messidor-2": grading_sets.read_messidor_2,
    "fgadr": lesion_sets.read_fgadr,
    "retinal-lesions": lesion_sets.read_retinal_lesions,
    "maples": lesion_sets.read_maples,
    "folders": grading_sets.read_class_directories,
    "labelme": read_labelme,
    "coco": read_coco,
}
