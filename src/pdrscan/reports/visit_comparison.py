"""Pairs of images from consecutive exams, with their cached registrations."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pdrscan.core.errors import ImageReadError
from pdrscan.core.labels import Laterality
from pdrscan.imaging.io.reader import read_image
from pdrscan.imaging.registration import VesselFeatures, extract_vessel_features, register_vessels
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.outcomes import Referral
from pdrscan.reports.report_images import (
    REGISTRATIONS_FILE,
    THUMBNAIL_SUFFIX,
    get_report_image_path,
)
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.filesystem import write_text
from pdrscan.utils.hashing import compute_key

MAX_CANDIDATE_COUNT = 4
MATRIX_DECIMALS = 4

# The index of the best candidate and its row-major 2 x 3 matrix; None if no candidate registers.
type Alignment = tuple[int, list[float]] | None


@dataclass(frozen=True, kw_only=True)
class VisitComparison:
    """An eye's most urgent image, and the previous exam's images that may show the same field."""

    image: ExamImage
    candidates: list[ExamImage]
    cache_key: str


def list_comparisons(referral: Referral) -> Iterator[VisitComparison]:
    """Yield a comparison for each eye that has a scored image in this exam and the previous one."""
    if referral.previous_exam is None:
        return
    for eye in (Laterality.RIGHT, Laterality.LEFT, ""):
        images = _select_scored_images(referral.exam.images, eye)
        candidates = _select_scored_images(referral.previous_exam.images, eye)[:MAX_CANDIDATE_COUNT]
        if images and candidates:
            crops = [(image.sha256, image.result.field_box) for image in (images[0], *candidates)]
            cache_key = compute_key(json.dumps(crops))
            yield VisitComparison(image=images[0], candidates=candidates, cache_key=cache_key)


class RegistrationCache:
    """Registers thumbnails once per image content, and stores the results in the run."""

    def __init__(self, run_directory: Path):
        self._run_directory = run_directory
        self._path = run_directory / REGISTRATIONS_FILE
        self._alignments: dict[str, Alignment] = {}

    def register_missing(self, comparisons: Iterable[VisitComparison]) -> None:
        """Compute and store the alignments of those `comparisons` that have none yet."""
        missing = {item.cache_key: item for item in comparisons}
        if missing.keys() <= self._alignments.keys():
            return
        self._alignments |= self._read_alignments()  # Another process may have added some.
        missing = {key: item for key, item in missing.items() if key not in self._alignments}
        if missing:
            alignments = map_in_threads(self._align, missing.values())
            self._alignments.update(zip(missing, alignments, strict=True))
            write_text(self._path, json.dumps(self._alignments, separators=(",", ":")))

    def get_alignment(self, comparison: VisitComparison) -> Alignment:
        return self._alignments[comparison.cache_key]

    def _read_alignments(self) -> dict[str, Alignment]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except FileNotFoundError, ValueError:
            return {}

    def _align(self, comparison: VisitComparison) -> Alignment:
        try:
            fixed = self._load_features(comparison.image)
            attempts = [
                register_vessels(self._load_features(candidate), fixed)
                for candidate in comparison.candidates
            ]
        except ImageReadError:  # The page reports a missing thumbnail.
            return None
        registrations = {index: attempt for index, attempt in enumerate(attempts) if attempt}
        if not registrations:
            return None
        best_index = max(registrations, key=lambda index: registrations[index].overlap_fraction)
        return best_index, registrations[best_index].matrix.round(MATRIX_DECIMALS).ravel().tolist()

    def _load_features(self, image: ExamImage) -> VesselFeatures:
        path = self._run_directory / get_report_image_path(image.key, THUMBNAIL_SUFFIX)
        return extract_vessel_features(read_image(path).pixels)


def _select_scored_images(images: Iterable[ExamImage], eye: str) -> list[ExamImage]:
    return [image for image in images if image.result.eye == eye and image.result.p_pdr is not None]
