from itertools import compress
from types import SimpleNamespace

import numpy as np
import pytest

from pdrscan.training.data.class_targets import ALL_HEADS
from pdrscan.training.data.image_dataset import ImageSampler
from pdrscan.training.data.map_store import ProbabilityMapStore
from pdrscan.training.recipe import override_recipe


@pytest.fixture
def sample_candidates(pipeline):
    """Return a function that samples an `active_nv` image and gives each head's candidates."""

    def sample(**settings):
        changes = {"classifier": {"spoiled": 0, "other_pictures": 0} | settings}
        recipe = override_recipe(pipeline.recipe, changes)
        sampler = ImageSampler(
            pipeline.train[:1], ALL_HEADS, ProbabilityMapStore((), {}), (), recipe
        )
        targets = iter(sampler.get_sample(0, np.random.default_rng(0))[2][0])
        return {head: list(compress(names, targets)) for head, names in ALL_HEADS.items()}

    return sample


def test_real_image_keeps_its_labels(sample_candidates):
    candidates = sample_candidates()
    assert candidates["category"] == ["active_nv"]
    assert candidates["grade"] == ["4"]
    assert candidates["range"] == ["standard"]


def test_synthetic_defect_is_ungradable(sample_candidates):
    candidates = sample_candidates(spoiled=1)
    assert candidates["gradable"] == ["no"]
    assert len(candidates["fault"]) == 1
    assert candidates["category"] == ["active_nv"]


def test_unsupported_image_has_no_disease_label(sample_candidates):
    candidates = sample_candidates(other_pictures=1)
    assert set(candidates["range"]) < set(ALL_HEADS["range"][2:])
    assert len(candidates["range"]) == 1
    assert candidates["gradable"] == ["no"]
    assert len(candidates["category"]) == 4


@pytest.mark.parametrize(("type_count", "expected"), [(3, {2}), (8, {2, 3, 4, 5, 6, 7})])
def test_unsupported_types_follow_head(pipeline, type_count, expected):
    heads = {"category": ALL_HEADS["category"], "range": ALL_HEADS["range"][:type_count]}
    recipe = override_recipe(pipeline.recipe, {"classifier": {"other_pictures": 1}})
    sampler = ImageSampler(pipeline.train, heads, ProbabilityMapStore((), {}), (), recipe)
    rng = np.random.default_rng(0)
    targets = np.concatenate([sampler.get_sample(index, rng)[2] for index in range(40)])
    assert set(np.nonzero(targets[:, 4:])[1]) == expected


def test_synthetic_nv_sets_map_and_class(pipeline):
    changes = {"synthetic_new_vessels": 1, "map_dropout": 1, "other_pictures": 0, "spoiled": 0}
    recipe = override_recipe(pipeline.recipe, {"classifier": changes})
    negatives = [crop for crop in pipeline.train if crop.sample.has_pdr is False]
    empty_maps = SimpleNamespace(load_maps=lambda *_: np.zeros((2, 64, 64), np.float32))
    sampler = ImageSampler(negatives, ALL_HEADS, empty_maps, ("laser", "nv"), recipe)
    _, maps, targets, _ = sampler.get_sample(0, np.random.default_rng(0))
    assert targets[0, :4].tolist() == [False, False, False, True]
    assert maps[0, 1].max() > 0.5
    assert not maps[:, 0].any()


def test_camera_augmentation_gives_valid_samples(pipeline):
    recipe = override_recipe(pipeline.recipe, {"classifier": {"spoiled": 0.5}})
    sampler = ImageSampler(pipeline.train, ALL_HEADS, ProbabilityMapStore((), {}), (), recipe)
    for seed in range(60):
        images, *_ = sampler.get_sample(seed, np.random.default_rng(seed))
        assert images.shape == (2, 64, 64, 3)
        assert np.isfinite(images).all()
