"""`model.json`: the schema of a model directory's description, and its file names."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationError

from pdrscan.core.errors import ModelError
from pdrscan.core.schema import FrozenModel, check_format_version
from pdrscan.model.preprocessing import Preprocessing
from pdrscan.utils.filesystem import write_json
from pdrscan.utils.hashing import compute_sha256

FORMAT_VERSION = 2
DEFAULT_MODEL_DIRECTORY = Path(__file__).parent / "default"
SPEC_FILE = "model.json"
SEGMENTER_FILE, CLASSIFIER_FILE = "segmenter.onnx", "classifier.onnx"
PRESCREENER_FILE = "prescreener.onnx"
WEIGHTS_FILE = "weights.safetensors"
TRAINING_HASHES_FILE = "seen.txt"


type MapName = Annotated[str, AfterValidator(str.lower)]  # 0.1.0 stored `masks/NV` as "NV"
type Probability = Annotated[float, Field(ge=0, le=1)]


class Head(StrEnum):
    """The classifier's heads. `Head.CATEGORY` is always present, and first."""

    CATEGORY = "category"
    GRADE = "grade"
    GRADABLE = "gradable"
    QUALITY_DEFECT = "fault"
    IMAGE_TYPE = "range"


class PostprocessingSettings(FrozenModel):
    """A region is where a map exceeds `pixel_threshold`; it needs `min_peak` and `min_area`."""

    pixel_threshold: Annotated[Probability, Field(alias="level")] = 0.5
    min_peak: Annotated[Probability, Field(alias="peak")] = 0.5
    min_area: Annotated[Probability, Field(alias="least_area")] = 0.0  # fraction of the crop


class Thresholds(FrozenModel):
    pdr: Probability = 0.5
    active_nv: Probability = 0.5
    ambiguous: Probability = 0.5
    ungradable: Probability = 0.5
    out_of_range: Probability = 0.5
    referable: Probability = 0.5
    # The prescreener decides alone when all its scores are below this fraction of their thresholds.
    prescreen: Probability = 0.0


class Calibration(FrozenModel):
    """Class probabilities are softmax(logits / temperature + offsets)."""

    temperature: PositiveFloat = 1.0
    offsets: dict[str, float] = {}


class Fusion(FrozenModel):
    """A fused log-odds is `bias` plus the weighted sum of the features of `model.fusion`."""

    weights: dict[str, float]
    bias: float
    imputed_scores: dict[str, float]  # of the maps, where the prescreener decides without them


class ModelSpec(FrozenModel):
    format_version: Literal[1, 2] = 2
    heads: dict[str, tuple[str, ...]]
    lesions: tuple[MapName, ...]
    segmenter_outputs: tuple[MapName, ...]
    classifier_maps: tuple[MapName, ...]
    preprocessing: Preprocessing
    frame_size: PositiveInt
    classifier_size: PositiveInt
    fusions: dict[str, Fusion] = {}
    calibration: Calibration = Calibration()
    referable_calibration: Calibration = Calibration()
    thresholds: Thresholds = Thresholds()
    postprocessing: Annotated[dict[MapName, PostprocessingSettings], Field(alias="outlining")] = {}
    checksums: dict[str, str]
    training: dict[str, Any] = {}
    metrics: Annotated[dict[str, Any], Field(alias="figures")] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        return self.heads[Head.CATEGORY]


def read_spec(directory: Path) -> ModelSpec:
    """Read `model.json`.

    Raises:
        ModelError: It is missing, damaged or of a newer format version.
    """
    path = directory / SPEC_FILE
    try:
        stored = json.loads(path.read_bytes())
        if isinstance(stored, dict):
            check_format_version(path, stored.get("format_version"), FORMAT_VERSION, ModelError)
        return ModelSpec.model_validate(stored)
    except OSError as error:
        raise ModelError(
            f"{directory}: not a model directory ({SPEC_FILE}: {error.strerror})"
        ) from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise ModelError(
            f"{path}: damaged model file ({location}: {first_error['msg']})"
        ) from error
    except ValueError as error:
        raise ModelError(f"{path}: damaged model file ({error})") from error


def write_spec(directory: Path, spec: ModelSpec) -> None:
    """Write `model.json` in the current format version."""
    write_json(
        directory / SPEC_FILE, spec.model_dump(mode="json") | {"format_version": FORMAT_VERSION}
    )


def check_no_existing_model(directory: Path) -> None:
    """Raise `ModelError` if `directory` holds a model."""
    if (directory / SPEC_FILE).exists():
        raise ModelError(
            f"{directory}: already holds a model; choose another directory or delete it"
        )


def verify_model_file(directory: Path, spec: ModelSpec, name: str) -> Path:
    """Return the path of the file `name`.

    Raises:
        ModelError: It is missing, or its SHA-256 differs from that in `spec`.
    """
    path = directory / name
    if not path.is_file():
        raise ModelError(f"{path}: model file is missing")
    if compute_sha256(path) != spec.checksums.get(name):
        raise ModelError(f"{path}: damaged model file (its checksum differs from {SPEC_FILE}'s)")
    return path


def compute_model_hash(directory: Path) -> str:
    """Return the SHA-256 of `model.json`, which covers the thresholds and the checksums."""
    return compute_sha256(directory / SPEC_FILE)
