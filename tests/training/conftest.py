import pytest
from helpers import TINY_RECIPE, make_dataset

from pdrscan.datasets.dataset import open_dataset
from pdrscan.training.context import create_training_context
from pdrscan.training.pipeline import TrainingPipeline
from pdrscan.training.recipe import load_recipe
from pdrscan.utils.progress import disable_progress


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    """A pipeline with a tiny recipe on synthetic images. Its stages are trained on first use."""
    root = make_dataset(tmp_path_factory.mktemp("dataset"))
    (root / "recipe.toml").write_text(TINY_RECIPE)
    recipe = load_recipe(str(root / "recipe.toml"))
    with create_training_context(root / "work", 1, 1, disable_progress) as context:
        yield TrainingPipeline(open_dataset(root), recipe, context)
