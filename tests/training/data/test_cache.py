import numpy as np
import pytest
from helpers import make_fundus_image, save_image, write_csv

from pdrscan.datasets.dataset import open_dataset
from pdrscan.imaging.geometry import load_fundus_crop
from pdrscan.training.data.cache import cache_crops
from pdrscan.training.recipe import load_recipe, scale_recipe


@pytest.mark.parametrize(("outlined", "expected_value"), [("nv irma", 0), ("irma", 127)])
def test_merged_mask_keeps_unannotated_lesion_ignored(pipeline, tmp_path, outlined, expected_value):
    save_image(make_fundus_image(0, 64), tmp_path / "images/0.png")
    save_image(np.pad(np.full((20, 20), 255, np.uint8), 22), tmp_path / "masks/irma/0.png")
    write_csv(tmp_path / "labels.csv", [{"image": "images/0.png", "outlined": outlined}])
    dataset, recipe = open_dataset(tmp_path), scale_recipe(load_recipe("paper"), 1, 64)
    (crop,) = cache_crops(dataset, dataset.samples, recipe, pipeline.context)
    assert crop.load_mask("nv")[32, 32] == 255
    assert crop.load_mask("nv")[32, 10] == expected_value


def test_cached_image_is_close_to_crop(pipeline):
    crop = pipeline.train[0]
    expected = load_fundus_crop(crop.sample.path, pipeline.recipe.frame_size)
    assert np.abs(crop.load_image() - expected.image.astype(int)).mean() < 1.5
    assert np.array_equal(crop.load_fov_mask(), expected.fov_mask)
