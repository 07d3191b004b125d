"""Validation of a data set's files, and detection of leaks between its splits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from pdrscan.core.errors import DatasetError, ImageReadError
from pdrscan.core.labels import SPLITS, format_yes_no
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.duplicates import (
    Signature,
    compute_vessel_signature,
    find_duplicates,
    read_signature_image,
)
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.masks import LESION_VALUE, load_sample_mask
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.progress import ProgressReporter

MASK_GROUP_PREFIX = "mask: "


@dataclass(frozen=True, kw_only=True)
class SampleValidation:
    """The result of reading one sample's files.

    Attributes:
        signature: None if the image is unreadable.
        lesions: Those whose mask has a lesion pixel.
    """

    sample: Sample
    errors: list[str]
    signature: Signature | None
    lesions: list[str]

    def list_groups(self) -> list[str]:
        """Return the names under which the sample is counted: its label, and each mask."""
        return [describe_label(self.sample), *(MASK_GROUP_PREFIX + name for name in self.lesions)]


@dataclass(frozen=True, kw_only=True)
class ValidationReport:
    """The result of `validate_dataset`.

    Attributes:
        errors: Problems that prevent training.
        warnings: Problems that do not.
        counts: By group name, the number in train, val and test.
    """

    dataset: Dataset
    sample_validations: list[SampleValidation]
    errors: list[str]
    warnings: list[str]
    counts: dict[str, list[int]]


def validate_dataset(dataset: Dataset, progress: ProgressReporter) -> ValidationReport:
    """Read every image and mask, and look for patients and photographs in two splits.

    Args:
        dataset: The data set.
        progress: Reports the images read.

    Returns:
        The report. A problem in the data is listed there, and raises no exception.
    """
    pending = map_in_threads(partial(_validate_sample, dataset), dataset.samples)
    validations = list(progress(pending, "Checking the data", len(dataset.samples)))
    errors = [f"line {item.sample.line}: {error}" for item in validations for error in item.errors]
    errors += _find_patient_leaks(dataset.samples)
    errors += _find_duplicate_leaks(validations)
    return ValidationReport(
        dataset=dataset,
        sample_validations=validations,
        errors=errors,
        warnings=list(_collect_warnings(dataset)),
        counts=_count_groups(dataset, validations),
    )


def describe_label(sample: Sample) -> str:
    """Return the sample's category, or what is known without one."""
    pdr = format_yes_no(sample.has_pdr)
    return sample.category or (f"pdr={pdr}, class unknown" if pdr else "no label")


def _validate_sample(dataset: Dataset, sample: Sample) -> SampleValidation:
    try:
        image = read_signature_image(sample.path)
    except ImageReadError as error:
        return SampleValidation(sample=sample, errors=[str(error)], signature=None, lesions=[])
    errors, lesions = [], []
    for lesion in dataset.lesions:
        try:
            mask = load_sample_mask(dataset, sample, lesion, image.width, image.height)
            if mask is not None and mask.max() == LESION_VALUE:
                lesions.append(lesion)
        except DatasetError as error:
            errors.append(str(error))
    signature = compute_vessel_signature(image)
    return SampleValidation(sample=sample, errors=errors, signature=signature, lesions=lesions)


def _collect_warnings(dataset: Dataset) -> Iterator[str]:
    if unassigned_count := sum(not sample.has_patient_id for sample in dataset.samples):
        yield (
            f"{unassigned_count} of {len(dataset.samples)} rows name no patient, "
            "so one patient's two eyes may lie in different splits."
        )
    if paths := dataset.mask_index.unmatched_paths:
        yield f"{len(paths)} mask files are named after no row's image, such as {paths[0]}."


def _find_patient_leaks(samples: Sequence[Sample]) -> Iterator[str]:
    first_lines: dict[str, dict[str, int]] = defaultdict(dict)  # by patient and split
    for sample in samples:
        first_lines[sample.patient].setdefault(sample.split, sample.line)
    for patient, lines in first_lines.items():
        if len(lines) > 1:
            locations = " and ".join(f"{split} (line {line})" for split, line in lines.items())
            yield f"patient '{patient}' is in {locations}"


def _find_duplicate_leaks(validations: Sequence[SampleValidation]) -> Iterator[str]:
    samples, signatures = defaultdict(list), defaultdict(list)  # by split
    for item in validations:
        if item.signature is not None:
            samples[item.sample.split].append(item.sample)
            signatures[item.sample.split].append(item.signature)
    for split, other_split in combinations(SPLITS, 2):
        for index, other_index in find_duplicates(signatures[split], signatures[other_split]):
            first, second = samples[split][index], samples[other_split][other_index]
            yield (
                f"lines {first.line} and {second.line}: {first.image} ({first.split}) and "
                f"{second.image} ({second.split}) are the same photograph"
            )


def _count_groups(
    dataset: Dataset, validations: Sequence[SampleValidation]
) -> dict[str, list[int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for item in validations:
        counts.update((group, item.sample.split) for group in ("photographs", *item.list_groups()))
    patient_splits = {(sample.patient, sample.split) for sample in dataset.samples}
    counts.update(("patients", split) for _, split in patient_splits)
    leading_groups = ["photographs", "patients", *dataset.classes]
    other_groups = sorted(
        {group for group, _ in counts}.difference(leading_groups),
        key=lambda group: (group.startswith(MASK_GROUP_PREFIX), group),
    )
    return {
        group: [counts[group, split] for split in SPLITS] for group in leading_groups + other_groups
    }
