"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DatasetPath = Annotated[
    Path, Argument(metavar="DATASET", help="A directory with labels.csv, or a label table.")
]
OutputDirectory = Annotated[Path, Option(metavar="DIR", help="The directory to write.")]
OutputModelDirectory = Annotated[
    Path, Option(metavar="MODEL", help="The model directory to write.")
]
ModelPath = Annotated[
    Path | None, Option(metavar="DIR", help="A model directory, in place of the shipped one.")
]
SplitName = Annotated[str, Option(metavar="NAME", help="train, val, test or all.")]
RecipeName = Annotated[
    str,
    Option(
        metavar="NAME", help="default, extended, distilled, paper, paper_balanced or a TOML file."
    ),
]
Epochs = Annotated[
    int | None, Option(min=1, help="Epochs of each network, in place of the recipe's.")
]
Size = Annotated[
    int | None,
    Option(metavar="PX", min=64, help="Crop size, a multiple of 32; network inputs scale with it."),
]
WorkDirectory = Annotated[
    Path | None, Option(metavar="DIR", help="Keep crops and checkpoints here, for later runs.")
]
Devices = Annotated[
    int | None, Option(min=1, help="GPUs or CPU processes per machine. Default: every GPU.")
]
Nodes = Annotated[int, Option(min=1, help="Machines to train on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
Host = Annotated[
    str, Option(metavar="ADDRESS", help="An address other than loopback needs a token.")
]

# The options of the screening commands.
Pattern = Annotated[
    str | None,
    Option(
        metavar="TEMPLATE",
        help="Read identity from paths, as in '{patient}/{date}/cap_{eye}_*'. "
        "The run remembers it; '' forgets it.",
    ),
]
ManifestPath = Annotated[
    str | None,
    Option(
        metavar="TABLE",
        help="A CSV or xlsx table of images or of patients. The run remembers it; '' forgets it.",
    ),
]
Masks = Annotated[bool, Option("--masks", help="Write a PNG mask per lesion and image.")]
Dicom = Annotated[
    bool, Option("--dicom", help="Write a segmentation and a report for DICOM inputs.")
]
Device = Annotated[str, Option(metavar="NAME", help="cpu or cuda.")]
Workers = Annotated[int | None, Option(min=1, help="Default: one per usable core.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler to send the work to.")
]
