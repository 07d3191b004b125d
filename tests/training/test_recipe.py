import pytest

from pdrscan.core.errors import RecipeError
from pdrscan.training.recipe import adapt_recipe_to_lesions, load_recipe, override_recipe


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[segmenter]\nepoch = 3", r"segmenter\.epoch"),
        ("frame_size = 100", "multiple of 32"),
        ("frame_size = ", "line 1"),
        ('based_on = "other"', "based_on must be one of"),
    ],
)
def test_load_recipe_names_invalid_setting(text, expected_message, tmp_path):
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(text + "\n")
    with pytest.raises(RecipeError, match=expected_message):
        load_recipe(str(recipe_path))


def test_lesion_names_are_normalized():
    segmenter = {"lesions": ["NV", "Hard exudate"], "centred_on": {"NV": 0.5}}
    changes = {"segmenter": segmenter, "classifier": {"maps": ["NV"]}}
    recipe = override_recipe(load_recipe("default"), changes)
    assert recipe.segmenter.lesions == ("nv", "hard_exudate")
    assert recipe.segmenter.centred_on == {"nv": 0.5}
    assert recipe.classifier.maps == ("nv",)


@pytest.mark.parametrize(
    ("dataset_lesions", "expected"), [(["nv", "drusen"], ("nv",)), (["drusen"], ("drusen",))]
)
def test_recipe_adapts_to_dataset_lesions(dataset_lesions, expected):
    recipe = adapt_recipe_to_lesions(load_recipe("default"), dataset_lesions)
    assert recipe.segmenter.lesions == expected


def test_paper_balanced_keeps_paper_networks():
    settings = {"size": 192, "centred_on": {"nv": 0.6}, "dice_loss": True, "best_epoch": "last"}
    changes = {"preprocessing": "evened", "segmenter": settings}
    expected = override_recipe(load_recipe("paper"), changes)
    assert load_recipe("paper_balanced") == expected
