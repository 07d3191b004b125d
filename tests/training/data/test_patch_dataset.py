import numpy as np
import pytest

from pdrscan.training.data.patch_dataset import PatchSampler
from pdrscan.training.hard_negatives import HardNegative
from pdrscan.training.recipe import override_recipe


def count_positive_samples(pipeline, segmenter_changes):
    changes = {"augmentation": "paper", "segmenter": segmenter_changes}
    sampler = PatchSampler(pipeline.train, ["nv"], override_recipe(pipeline.recipe, changes))
    rng = np.random.default_rng(0)
    samples = [sampler.get_sample(index, rng) for index in range(18)]
    assert {len(image) for image, *_ in samples} == {segmenter_changes["size"]}
    return sum(targets.any() for _, targets, *_ in samples)


def test_paper_augmentation_samples_each_whole_crop_once(pipeline):
    assert count_positive_samples(pipeline, {"size": pipeline.recipe.frame_size}) == 6


def test_paper_augmentation_centers_patches_on_lesions(pipeline):
    assert count_positive_samples(pipeline, {"size": 32, "centred_on": {"nv": 1}}) == 18


@pytest.mark.parametrize("augmentation", ["paper", "cameras"])
def test_sampler_includes_hard_negatives(pipeline, augmentation):
    changes = {"augmentation": augmentation, "segmenter": {"size": 32, "centred_on": {"nv": 1}}}
    sampler = PatchSampler(pipeline.train, ["nv"], override_recipe(pipeline.recipe, changes))
    crop = next(crop for crop in sampler.crops if "nv" not in crop.present_lesions)
    sampler.hard_negatives = [HardNegative(crop, np.full(2, pipeline.recipe.frame_size / 2))]
    rng = np.random.default_rng(0)
    negative_count = sum(not sampler.get_sample(index, rng)[1].any() for index in range(100))
    assert 20 < negative_count < 50
