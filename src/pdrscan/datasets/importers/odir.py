"""The reader of ODIR-5K, whose labels are diagnostic keywords for each eye."""

import re
from collections.abc import Iterator

from pdrscan.core.labels import GRADES, Laterality
from pdrscan.datasets.importers.grade_tables import format_location, list_image_names, read_rows
from pdrscan.datasets.importers.item import ImportItem
from pdrscan.datasets.importers.source import ImportSource

GRADES_BY_KEYWORD = {
    "normal fundus": "0",
    "mild nonproliferative retinopathy": "1",
    "moderate non proliferative retinopathy": "2",
    "severe nonproliferative retinopathy": "3",
    "proliferative diabetic retinopathy": "4",
    "severe proliferative diabetic retinopathy": "4",
}
UNGRADABLE_KEYWORDS = frozenset(("low image quality", "anterior segment image", "no fundus image"))
# These describe the photograph, and give no diagnosis.
TECHNICAL_KEYWORDS = UNGRADABLE_KEYWORDS | {
    "lens dust",
    "image offset",
    "optic disk photographically invisible",
}
TREATMENT_PATTERN = re.compile("laser|silicone oil")
UNGRADED_RETINOPATHY_PATTERN = re.compile("diabetic|proliferative|intraretinal|microvascular")


def read_odir(source: ImportSource) -> Iterator[ImportItem]:
    """Read the labelled (training) images of ODIR-5K."""
    table_paths = source.tree.find_files("ODIR-5K_Training_Annotations(Updated)_V2.xlsx")
    table_path = table_paths[0] if table_paths else source.tree.require_file("data.xlsx")
    columns = [f"{eye}_{name}" for eye in Laterality for name in ("fundus", "diagnostic_keywords")]
    for row in read_rows(table_path, "id", *columns):
        for eye in Laterality:
            names = list_image_names(row[f"{eye}_fundus"], "Training Images")
            location = format_location(table_path, row)
            if path := source.locate_image(source.images, *names, location=location):
                findings = row[f"{eye}_diagnostic_keywords"]
                cells = {"patient": f"odir_{row['id']}", "eye": eye, "makers_findings": findings}
                cells |= _map_keywords(findings, has_retinopathy=row["d"] == "1")
                yield ImportItem(path=path, name=path.stem, cells=cells)


def _map_keywords(findings: str, has_retinopathy: bool) -> dict[str, str]:
    """Return the label cells of one eye. `has_retinopathy` is the patient's label."""
    keywords = {keyword.strip() for keyword in re.split("[,\uff0c]", findings.lower())} - {""}
    cells = {"gradable": "no"} if keywords & UNGRADABLE_KEYWORDS else {}
    grade = max((GRADES_BY_KEYWORD.get(keyword, "") for keyword in keywords), default="")
    if grade != GRADES[-1] and any(map(TREATMENT_PATTERN.search, keywords)):
        return cells  # The eye may have treated PDR.
    if grade:
        return cells | {"grade": grade}
    may_have_retinopathy = has_retinopathy or any(
        map(UNGRADED_RETINOPATHY_PATTERN.search, keywords)
    )
    if keywords - TECHNICAL_KEYWORDS and not may_have_retinopathy:
        return cells | {"pdr": "no"}
    return cells
