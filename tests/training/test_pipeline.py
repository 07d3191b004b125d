import pytest

from pdrscan.core.errors import RecipeError
from pdrscan.training.pipeline import TrainingPipeline
from pdrscan.training.recipe import override_recipe


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"network": "nonet"}, r"classifier\.network .* 'nonet'"),
        ({"network": "resnet18", "start_from_segmenter": True}, "same network in both stages"),
    ],
)
def test_pipeline_rejects_unusable_network(pipeline, settings, expected_message):
    recipe = override_recipe(pipeline.recipe, {"classifier": settings})
    with pytest.raises(RecipeError, match=expected_message):
        TrainingPipeline(pipeline.dataset, recipe, pipeline.context)
