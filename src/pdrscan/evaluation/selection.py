"""Choosing the rows on which a model is evaluated or calibrated."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import Split
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.model.training_hashes import compute_image_hash

UNSEEN_SPLIT = "unseen"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows to evaluate, with the name of their split and a sentence that describes them."""

    samples: list[Sample]
    split: str
    description: str


@dataclass
class SampleSelector:
    """Selects rows of `dataset` for a model with `training_hashes`, hashing each file once."""

    dataset: Dataset
    training_hashes: set[str]
    _image_hashes: dict[Path, str] = field(default_factory=dict)

    def select_for_evaluation(self, split: str | None) -> Selection:
        """Return the rows of `split`.

        Args:
            split: A split, `all` or `unseen`. None selects the table's test split, plus the unseen
                rows of patients to whom the table's author gave no split.

        Raises:
            DatasetError: No row is selected.
        """
        rows = self.dataset.samples
        assigned_patients = {sample.patient for sample in rows if _has_stated_split(sample)}
        unassigned = [sample for sample in rows if sample.patient not in assigned_patients]
        if split == UNSEEN_SPLIT or (split is None and not assigned_patients):
            split, samples = UNSEEN_SPLIT, self.exclude_seen_patients(rows)
            rule = "those of patients whom the model has not seen"
        elif split is None and unassigned:
            unseen_lines = {sample.line for sample in self.exclude_seen_patients(unassigned)}
            samples = [
                sample
                for sample in rows
                if sample.line in unseen_lines
                or (sample.patient in assigned_patients and sample.split == Split.TEST)
            ]
            split, rule = (
                f"{Split.TEST}+{UNSEEN_SPLIT}",
                "split test, and unseen rows with no split",
            )
        else:
            split = split or Split.TEST
            samples, rule = self.dataset.require_split(split), f"split {split}"
        if not samples:
            raise DatasetError(
                f"{self.dataset.table_path}: the model was trained or calibrated on every "
                "candidate patient; pass --split all to score them regardless"
            )
        description = f"Scored {len(samples)} of {len(rows)} rows: {rule}."
        return Selection(samples=samples, split=split, description=description)

    def exclude_seen_patients(self, samples: Sequence[Sample]) -> list[Sample]:
        """Drop each patient who has an image, in any split, that the model has seen."""
        patients = {sample.patient for sample in samples}
        seen_patients = {
            sample.patient
            for sample in self.dataset.samples
            if sample.patient in patients and self.is_seen(sample)
        }
        return [sample for sample in samples if sample.patient not in seen_patients]

    def exclude_duplicates(self, samples: Sequence[Sample]) -> list[Sample]:
        """Keep the first row of each distinct file content."""
        first_samples: dict[str, Sample] = {}
        for sample in samples:
            first_samples.setdefault(self._get_image_hash(sample.path), sample)
        return list(first_samples.values())

    def is_seen(self, sample: Sample) -> bool:
        """Return whether the model was trained or calibrated on this file's content."""
        return self._get_image_hash(sample.path) in self.training_hashes

    def _get_image_hash(self, path: Path) -> str:
        if path not in self._image_hashes:
            self._image_hashes[path] = str(path)  # an unreadable file equals only itself
            with suppress(OSError):
                self._image_hashes[path] = compute_image_hash(path)
        return self._image_hashes[path]


def _has_stated_split(sample: Sample) -> bool:
    """The split of an exported reading is drawn by the exporter, for fine-tuning."""
    return sample.has_stated_split and sample.source != "reviews"
