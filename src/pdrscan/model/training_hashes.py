"""`seen.txt`: hashes of the images that a model was trained or calibrated on."""

from collections.abc import Iterable
from pathlib import Path

from pdrscan.model.spec import TRAINING_HASHES_FILE
from pdrscan.utils.filesystem import write_text
from pdrscan.utils.hashing import compute_sha256

HASH_LENGTH = 12  # hexadecimal digits


def compute_image_hash(image_path: Path) -> str:
    """Return the truncated SHA-256 of the file at `image_path`."""
    return compute_sha256(image_path)[:HASH_LENGTH]


def read_training_hashes(model_directory: Path) -> set[str]:
    """Return the stored hashes, which are none for a model without the file."""
    path = model_directory / TRAINING_HASHES_FILE
    return set(path.read_text().split()) if path.exists() else set()


def write_training_hashes(
    model_directory: Path, image_paths: Iterable[Path], inherited_hashes: Iterable[str] = ()
) -> None:
    """Store the hashes of `image_paths` together with `inherited_hashes`."""
    hashes = sorted({*inherited_hashes, *map(compute_image_hash, image_paths)})
    write_text(model_directory / TRAINING_HASHES_FILE, "".join(f"{line}\n" for line in hashes))
