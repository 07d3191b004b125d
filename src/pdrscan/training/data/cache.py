"""A disk cache of decoded crops and masks, so that memory does not grow with the data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.core.arrays import IntArray, MaskImage, RgbImage
from pdrscan.core.labels import Lesion
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.masks import BACKGROUND_VALUE, IGNORE_VALUE, LESION_VALUE, load_target_mask
from pdrscan.imaging.geometry import FundusCrop, load_fundus_crop
from pdrscan.imaging.illumination import Illumination, estimate_illumination
from pdrscan.training.context import TrainingContext
from pdrscan.training.recipe import Recipe
from pdrscan.training.work_directory import CROP_CACHE_DIRECTORY
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.filesystem import write_atomically
from pdrscan.utils.hashing import compute_key, get_file_stat

# Radii around an optic disc that is labelled by its center alone, as fractions of the crop.
DISC_FOREGROUND_RADIUS, DISC_IGNORE_RADIUS = 0.045, 0.10
ANCHOR_POINT_COUNT = 64
DECODED_FILE_COUNT = 16  # kept in memory, since the tiles of a mosaic share their files
IMAGE_FILE = "pixels.jpg"
# About a tenth of the raw size, with a mean error of under one gray level.
JPEG_PARAMETERS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 98),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


@dataclass(frozen=True, kw_only=True)
class CachedCrop:
    """A sample's fundus crop and masks, decoded on demand."""

    sample: Sample
    directory: Path
    annotated_lesions: frozenset[str]  # lesions whose presence or absence is known
    masked_lesions: frozenset[str]  # those with a mask
    present_lesions: frozenset[str]  # those with a foreground pixel

    def load_image(self) -> RgbImage:
        return self._decode_file(IMAGE_FILE, cv2.IMREAD_COLOR_RGB)

    def load_fov_mask(self) -> MaskImage:
        return self._decode_file("field.png", cv2.IMREAD_GRAYSCALE)

    def load_illumination(self) -> Illumination:
        return Illumination(self._load_array("local_mean"), float(self._load_array("gain")[0]))

    def load_mask(self, lesion: str) -> MaskImage:
        """Return the mask of an annotated lesion: one background pixel if it has no mask."""
        if lesion not in self.masked_lesions:
            return np.zeros((1, 1), np.uint8)
        return self._decode_file(f"mask.{lesion}.png", cv2.IMREAD_GRAYSCALE)

    def load_anchor_points(self, lesion: str) -> IntArray:
        """Return points (x, y) that are spread over a present lesion."""
        return self._load_array(f"anchors.{lesion}")

    def _load_array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.directory / f"{name}.npy"))

    def _decode_file(self, name: str, flags: int) -> NDArray[np.uint8]:
        return _decode_image(self.directory / name, flags)


@lru_cache(DECODED_FILE_COUNT)
def _decode_image(path: Path, flags: int) -> NDArray[np.uint8]:
    pixels = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), flags))
    pixels.flags.writeable = False
    return pixels


def cache_crops(
    dataset: Dataset, samples: Sequence[Sample], recipe: Recipe, context: TrainingContext
) -> list[CachedCrop]:
    """Return the crop of each sample, decoding those that the work directory lacks.

    Every process must call it. Each decodes its own shard, so that none waits long at the barrier.
    """

    def cache_crop(sample: Sample) -> CachedCrop:
        return _cache_crop(dataset, sample, recipe, context.directory / CROP_CACHE_DIRECTORY)

    shard = context.get_shard(samples)
    crops = list(context.progress(map_in_threads(cache_crop, shard), "Caching crops", len(shard)))
    context.fabric.barrier()
    return crops if context.fabric.world_size == 1 else list(map_in_threads(cache_crop, samples))


def draw_disc_mask(center: tuple[float, float], crop: FundusCrop) -> MaskImage:
    """Return a mask on `crop` for the optic disc at `center`, (x, y) on the original image."""
    size = len(crop.fov_mask)
    x, y = crop.geometry.to_crop_coordinates(np.array(center), size)
    mask = np.zeros_like(crop.fov_mask)
    circles = (DISC_IGNORE_RADIUS, IGNORE_VALUE), (DISC_FOREGROUND_RADIUS, LESION_VALUE)
    for radius, value in circles:
        cv2.circle(mask, (round(x), round(y)), round(radius * size), (value,), cv2.FILLED)
    return mask


def _cache_crop(dataset: Dataset, sample: Sample, recipe: Recipe, root: Path) -> CachedCrop:
    outputs, merged_lesions = recipe.segmenter.outputs, recipe.segmenter.also_counts
    mask_stats = {
        name: [value for path in paths for value in get_file_stat(path)]
        for name in {*outputs, *merged_lesions.values()}
        if (paths := dataset.find_mask_paths(sample, name))
    }
    needs_disc_mask = Lesion.DISC in outputs and Lesion.DISC not in mask_stats
    disc_center = sample.disc_center if needs_disc_mask else None
    annotated = frozenset(name for name in outputs if dataset.is_annotated(sample, name))
    directory = root / compute_key(
        get_file_stat(sample.path),
        recipe.frame_size,
        sorted(mask_stats.items()),
        disc_center,
        *((lesion, merged, lesion in annotated) for lesion, merged in merged_lesions.items()),
    )
    if not (directory / IMAGE_FILE).exists():
        crop = load_fundus_crop(sample.path, recipe.frame_size)
        masks = {name: load_target_mask(dataset, sample, name, crop) for name in mask_stats}
        for lesion, merged_lesion in merged_lesions.items():
            if merged_lesion in masks:
                default = BACKGROUND_VALUE if lesion in annotated else IGNORE_VALUE
                masks[lesion] = np.maximum(masks.get(lesion, default), masks.pop(merged_lesion))
        if disc_center:
            masks[Lesion.DISC] = draw_disc_mask(disc_center, crop)
        _write_entry(directory, crop, masks)
    masked = frozenset(path.stem.removeprefix("mask.") for path in directory.glob("mask.*"))
    present = frozenset(name for name in masked if (directory / f"anchors.{name}.npy").exists())
    return CachedCrop(
        sample=sample,
        directory=directory,
        annotated_lesions=masked | annotated,
        masked_lesions=masked,
        present_lesions=present,
    )


def _write_entry(directory: Path, crop: FundusCrop, masks: dict[str, MaskImage]) -> None:
    illumination = estimate_illumination(crop.image, crop.fov_mask)
    arrays: dict[str, NDArray[Any]] = {
        "local_mean": illumination.local_mean,
        "gain": np.array([illumination.gain]),
    }
    for lesion, mask in masks.items():
        points = np.argwhere(mask == LESION_VALUE)[:, ::-1]
        if len(points):
            indices = np.linspace(0, len(points) - 1, ANCHOR_POINT_COUNT).astype(int)
            arrays[f"anchors.{lesion}"] = points[indices]
    for name, array in arrays.items():
        with write_atomically(directory / f"{name}.npy") as temporary_path:
            np.save(temporary_path, array)
    _write_image(directory / "field.png", crop.fov_mask)
    for lesion, mask in masks.items():
        _write_image(directory / f"mask.{lesion}.png", mask)
    # The image is written last, because its file marks the entry as complete.
    bgr_image = cv2.cvtColor(crop.image, cv2.COLOR_RGB2BGR)
    _write_image(directory / IMAGE_FILE, bgr_image, JPEG_PARAMETERS)


def _write_image(path: Path, pixels: NDArray[Any], parameters: Sequence[int] = ()) -> None:
    with write_atomically(path) as temporary_path:
        cv2.imencode(path.suffix, pixels, parameters)[1].tofile(temporary_path)
