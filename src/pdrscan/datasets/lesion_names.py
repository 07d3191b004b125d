"""One name for each lesion, however a directory, table or annotation tool spells it."""

import re

from pdrscan.core.labels import Lesion
from pdrscan.utils.tables import normalize_name

# Spellings, without separators, of the lesions that screening interprets.
SCREENED_LESION_ALIASES: dict[str, str] = {
    alias: lesion.value
    for lesion, aliases in {
        Lesion.NV: "nv nvd nve neovascularization neovascularisation newvessels",
        Lesion.FIBROUS: "fibrousproliferation fibroustissue",
        Lesion.PRERETINAL_HAEMORRHAGE: "preretinalhemorrhage preretinalhaemorrhage",
        Lesion.LASER: "laserscar laserscars",
        Lesion.DISC: "opticdisc opticdisk",
    }.items()
    for alias in aliases.split()
}
# Applied on import only: an existing data set's recipes may use these names.
IMPORTED_LESION_ALIASES = {
    "vitreoushemorrhage": "vitreous_haemorrhage",
    "retinalhemorrhage": "haemorrhage",
    "hemorrhage": "haemorrhage",
    "hemorrhages": "haemorrhage",
    "hemohedge": "haemorrhage",
    "hardexudate": "hard_exudate",
    "exudates": "hard_exudate",
    "softexudate": "cotton_wool",
    "cottonwoolspots": "cotton_wool",
    "microaneurysms": "microaneurysm",
    "opticcup": "cup",
    "vessels": "vessel",
}


def normalize_lesion_name(text: str) -> str:
    """Return `text` in snake case, or the `Lesion` value that it spells (`NVD` gives `nv`)."""
    name = re.sub(r"[\W_]+", "_", normalize_name(text)).strip("_")
    return SCREENED_LESION_ALIASES.get(name.replace("_", ""), name)


def normalize_imported_lesion_name(text: str) -> str:
    """Return `normalize_lesion_name(text)`, also unifying the public data sets' other lesions."""
    name = normalize_lesion_name(text)
    return IMPORTED_LESION_ALIASES.get(name.replace("_", ""), name)
