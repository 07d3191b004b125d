import json

import numpy as np
import pytest
import torch
from helpers import TINY_RECIPE, make_dataset, read_csv, write_csv

import pdrscan
from pdrscan.imaging.geometry import crop_fundus
from pdrscan.imaging.io.decoded_image import decode_array
from pdrscan.model.preprocessing import preprocess_image
from pdrscan.training.distillation.geometry import augment_geometry
from pdrscan.training.distillation.loop import run_training_steps
from pdrscan.training.distillation.photometry import simulate_resaving
from pdrscan.training.distillation.tensor_ops import preprocess_batch
from pdrscan.utils.progress import disable_progress

DISTILLATION_TABLE = """
[distillation]
teacher_network = "test_vit"
pretrained = false
teacher_size = 64
teacher_steps = 3
teacher_batch_size = 8
teacher_learning_rate = 0.001
prescreener_network = "mobilenetv3_small_050"
student_steps = 3
student_batch_size = 16
student_learning_rate = 0.001
"""


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    root = make_dataset(tmp_path_factory.mktemp("dataset"))
    rows = read_csv(root / "labels.csv")
    write_csv(root / "labels.csv", [row | {"grade": 4 * (row["pdr"] == "yes")} for row in rows])
    (root / "recipe.toml").write_text(TINY_RECIPE + DISTILLATION_TABLE)
    return root


@pytest.fixture(scope="module")
def model_directory(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    pdrscan.train(dataset_directory, directory, recipe=dataset_directory / "recipe.toml")
    return directory


@pytest.fixture(scope="module")
def crop(retina_image):
    return crop_fundus(decode_array(retina_image), 384)


def to_batch(crop):
    return torch.from_numpy(np.dstack([crop.image, crop.fov_mask])).permute(2, 0, 1)[None]


def test_distillation_exports_prescreener(model_directory):
    spec = json.loads((model_directory / "model.json").read_text())
    assert "prescreener.onnx" in spec["checksums"]
    assert spec["classifier_maps"][0] == "nv"


def test_distilled_model_screens(model_directory, retina_image):
    (result,) = pdrscan.screen([retina_image], model_directory)
    assert result.width == retina_image.shape[1]


def test_fine_tuning_drops_prescreener(model_directory, dataset_directory, tmp_path):
    spec = pdrscan.train(dataset_directory, tmp_path, start_from=model_directory, epochs=1)
    assert "prescreener.onnx" not in spec.checksums


def test_distillation_rejects_dataset_without_grades(dataset_directory, tmp_path):
    ungraded = make_dataset(tmp_path / "dataset")
    with pytest.raises(pdrscan.PdrscanError, match="a grade column"):
        pdrscan.train(ungraded, tmp_path / "model", recipe=dataset_directory / "recipe.toml")


def test_preprocess_batch_matches_screening(crop):
    images, fov_masks = to_batch(crop).float().split([3, 1], 1)
    expected = preprocess_image(crop.image, crop.fov_mask, "evened")
    actual = preprocess_batch(images, fov_masks / 255, 384)[0].numpy()
    tolerance = 0.03  # screening rounds the local mean to 8 bits
    assert np.abs(actual - expected).max() < tolerance


def test_augment_geometry_moves_mask_with_image():
    torch.manual_seed(0)
    crops = torch.zeros(32, 4, 128, 128, dtype=torch.uint8)
    crops[:, 3] = crops[:, 0, 40:64, 56:88] = 255
    masks = crops[:, :1, 2::4, 2::4]
    images, _, targets, weights = augment_geometry(crops, masks, torch.zeros(32, dtype=bool), 16)
    expected = torch.nn.functional.avg_pool2d(images[:, :1] / 255, 8)
    assert ((targets - expected) * weights).abs().max() < 0.2


def test_simulate_resaving_changes_image_slightly(crop):
    torch.manual_seed(0)
    images = to_batch(crop)[:, :3].float()
    mean_error = (simulate_resaving(images, np.random.default_rng(0)) - images).abs().mean()
    assert 0.2 < mean_error < 4


def test_training_steps_resume_from_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("pdrscan.training.distillation.loop.CHECKPOINT_INTERVAL", 4)

    def train(checkpoint_name, step_limit):
        torch.manual_seed(0)
        network, steps = torch.nn.Linear(3, 1), iter(range(step_limit))

        def compute_loss(rng):
            next(steps)
            return (network(torch.randn(5, 3)) - rng.random()).square().mean()

        run_training_steps(
            "test",
            network,
            compute_loss,
            get_learning_rate=lambda name: 0.1,
            validate=str,
            step_count=10,
            seed=0,
            checkpoint_path=tmp_path / checkpoint_name,
            progress=disable_progress,
        )
        return network.weight

    with pytest.raises(StopIteration):
        train("interrupted.pt", step_limit=6)
    assert torch.equal(train("interrupted.pt", step_limit=6), train("whole.pt", step_limit=10))
