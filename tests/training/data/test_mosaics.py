from dataclasses import replace

import numpy as np
import pytest

from pdrscan.training.data.mosaics import (
    MosaicSampler,
    build_evidence_targets,
    find_suspect_points,
)
from pdrscan.training.data.patch_dataset import PatchSampler
from pdrscan.training.recipe import override_recipe

NAN = np.nan


@pytest.mark.parametrize(
    ("grade", "has_pdr", "is_representative", "expected"),
    [
        ("2", False, True, [1, 1, 0, 0]),
        ("2", False, False, [NAN, NAN, 0, 0]),
        ("", True, True, [1, 1, 1, 1]),
        ("", False, True, [NAN, NAN, NAN, 0]),
        ("", None, True, [NAN, NAN, NAN, NAN]),
    ],
)
def test_evidence_targets_follow_labels(pipeline, grade, has_pdr, is_representative, expected):
    sample = replace(pipeline.train[0].sample, grade=grade, has_pdr=has_pdr)
    targets = build_evidence_targets(sample, is_representative=is_representative)
    np.testing.assert_array_equal(targets, expected)


def test_suspect_points_prefer_interior_peaks():
    maps = np.zeros((2, 96, 96), np.float32)
    maps[0, 20, 60], maps[1, 70, 30], maps[1, 0, 50] = 0.9, 0.5, 1
    points = find_suspect_points(maps, np.full((768, 768), 255, np.uint8))
    assert points[:3].tolist() == [[484, 164], [244, 564], [404, 4]]


def test_mosaic_shows_lesion_in_each_tile(pipeline):
    recipe = override_recipe(pipeline.recipe, {"segmenter": {"mosaics": 1}})
    crop = next(crop for crop in pipeline.train if "nv" in crop.present_lesions)
    sampler = PatchSampler([crop], ["nv"], recipe)
    sampler.mosaic_sampler = MosaicSampler({crop: crop.load_anchor_points("nv")[:60:10]})
    inputs, targets, _, evidence = sampler.get_sample(0, np.random.default_rng(0))
    assert inputs.shape == (64, 64, 3)
    assert targets.reshape(2, 4, 2, 4).any(axis=(1, 3)).all()
    assert evidence.tolist() == [1, 1, 1, 1]
