from collections import Counter

import pytest

from pdrscan.core.errors import DatasetError
from pdrscan.datasets.dataset import open_dataset
from pdrscan.experiments.cohort import select_paper_cohort

COLUMNS = ("source", "category", "grade", "gradable")
GROUP_SIZES = {
    ("eyepacs", "no_nv", "0", "yes"): 50,
    ("eyepacs", "no_nv", "2", "no"): 50,
    ("eyepacs", "no_nv", "2", "yes"): 200,
    ("clinic", "no_nv", "2", "yes"): 50,
    ("eyepacs", "past_nv", "4", "yes"): 30,
    ("clinic", "past_nv", "4", "yes"): 100,
    ("eyepacs", "active_nv", "4", "yes"): 5,
    ("clinic", "active_nv", "4", "yes"): 15,
    ("eyepacs", "", "4", "yes"): 20,
}


@pytest.fixture(scope="module")
def dataset():
    return open_dataset(
        dict(zip(COLUMNS, group, strict=True), image=f"{index}.png", split="test")
        for index, group in enumerate(Counter(GROUP_SIZES).elements())
    )


def test_cohort_prefers_source_and_fills_nv_classes(dataset):
    samples = select_paper_cohort(dataset, "EyePACS").samples
    assert len(samples) == 198
    assert Counter(tuple(sample.cells[name] for name in COLUMNS) for sample in samples) == {
        ("eyepacs", "no_nv", "2", "yes"): 115,
        ("eyepacs", "past_nv", "4", "yes"): 30,
        ("clinic", "past_nv", "4", "yes"): 33,
        ("eyepacs", "active_nv", "4", "yes"): 5,
        ("clinic", "active_nv", "4", "yes"): 15,
    }


def test_cohort_rejects_unknown_source(dataset):
    with pytest.raises(DatasetError, match="the choices are clinic, eyepacs, all"):
        select_paper_cohort(dataset, "aptos")
