"""Loading and saving a model directory."""

from collections.abc import Iterable
from pathlib import Path

from pdrscan.core.errors import ModelError
from pdrscan.core.labels import CATEGORIES, Lesion
from pdrscan.model.runtime import Model
from pdrscan.model.spec import DEFAULT_MODEL_DIRECTORY, ModelSpec, verify_model_file, write_spec
from pdrscan.model.training_hashes import write_training_hashes
from pdrscan.utils.filesystem import PathLike, write_bytes


def resolve_model_directory(directory: PathLike | None) -> Path:
    """Return `directory` as a path, or the default model's directory for None."""
    return Path(directory or DEFAULT_MODEL_DIRECTORY)


def check_screening_classes(spec: ModelSpec, directory: Path) -> None:
    """Raise `ModelError` unless the model has the classes `CATEGORIES` and outlines new vessels."""
    if spec.classes != CATEGORIES:
        raise ModelError(
            f"{directory}: screening needs the classes {', '.join(CATEGORIES)}, "
            f"and this model has {', '.join(spec.classes)}"
        )
    if Lesion.NV not in spec.lesions:
        raise ModelError(
            f"{directory}: lesions must include '{Lesion.NV}' for screening; "
            f"got {', '.join(spec.lesions)}"
        )


def load_screening_model(model: PathLike | Model | None = None, device: str = "cpu") -> Model:
    """Return a model that is checked for screening.

    Args:
        model: A model directory, a loaded model, or None for the default model.
        device: `cpu` or `cuda`. Ignored if `model` is already loaded.

    Raises:
        ModelError: The model is missing, damaged or fails `check_screening_classes`.
    """
    if not isinstance(model, Model):
        model = Model(resolve_model_directory(model), device)
    check_screening_classes(model.spec, model.directory)
    return model


def save_model(
    directory: Path,
    spec: ModelSpec,
    *,
    source_directory: Path,
    image_paths: Iterable[Path],
    inherited_hashes: Iterable[str] = (),
) -> None:
    """Write a complete model directory.

    Args:
        directory: The destination.
        spec: Written last, so that an interrupted save leaves no loadable model.
        source_directory: Holds the files that `spec.checksums` lists.
        image_paths: Images that the model was trained or calibrated on.
        inherited_hashes: Training hashes of the model that this one derives from.
    """
    for name in spec.checksums:
        write_bytes(directory / name, verify_model_file(source_directory, spec, name).read_bytes())
    write_training_hashes(directory, image_paths, inherited_hashes)
    write_spec(directory, spec)
