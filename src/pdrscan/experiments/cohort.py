"""Selecting a cohort with the size and composition of the paper's Table 1."""

from dataclasses import replace

from pdrscan.core.errors import DatasetError
from pdrscan.core.labels import CATEGORIES, GRADES, SPLITS, Category
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.utils.hashing import compute_key

# Alam et al., Table 1: images per class in the training, validation and test splits.
PAPER_COUNTS: dict[str, tuple[int, int, int]] = {
    Category.NO_NV: (434, 55, 115),
    Category.PAST_NV: (103, 13, 25),
    Category.AMBIGUOUS: (31, 3, 8),
    Category.ACTIVE_NV: (299, 27, 50),
}
NPDR_GRADES = GRADES[1:-1]


def select_paper_cohort(dataset: Dataset, source: str) -> Dataset:
    """Return at most `PAPER_COUNTS` gradable images per split, each staying in its split.

    Images without NV come from `source` alone and have grades 1 to 3. The other classes take
    images of `source` first and then those of any source. If one of those classes is short, the
    others make up the difference, so that about half of the cohort is still without NV.

    Args:
        dataset: Needs the paper's four classes and ICDR grades.
        source: A value of the `source` column, or `all` to prefer none.

    Raises:
        DatasetError: `source` has no `no_nv` image of grade 1 to 3.
    """

    def is_preferred(sample: Sample) -> bool:
        return source.casefold() in (sample.source.casefold(), "all")

    def is_eligible(sample: Sample) -> bool:
        if sample.is_gradable is False or sample.is_wide_field:
            return False
        if sample.category == Category.NO_NV:
            return is_preferred(sample) and sample.grade in NPDR_GRADES
        return sample.category in CATEGORIES

    candidates = sorted(
        filter(is_eligible, dataset.samples),
        key=lambda sample: (not is_preferred(sample), compute_key(sample.image)),
    )
    if all(sample.category != Category.NO_NV for sample in candidates):
        sources = sorted({sample.source for sample in dataset.samples if sample.source})
        raise DatasetError(
            f"{dataset.table_path}: source '{source}' has no gradable no_nv image of grade 1 to 3; "
            f"the choices are {', '.join([*sources, 'all'])}"
        )
    selected: set[Sample] = set()
    for index, split in enumerate(SPLITS):
        remaining_counts = {category: counts[index] for category, counts in PAPER_COUNTS.items()}
        surplus_samples = []
        for sample in (sample for sample in candidates if sample.split == split):
            if remaining_counts[sample.category]:
                remaining_counts[sample.category] -= 1
                selected.add(sample)
            elif sample.category != Category.NO_NV:
                surplus_samples.append(sample)
        shortfall = sum(remaining_counts.values()) - remaining_counts[Category.NO_NV]
        selected.update(surplus_samples[:shortfall])
    return replace(dataset, samples=tuple(filter(selected.__contains__, dataset.samples)))
