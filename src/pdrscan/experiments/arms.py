"""The arms of a study: each is the recipe with another way of using the segmenter."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from pdrscan.core.errors import RecipeError
from pdrscan.core.labels import LESION_DISPLAY_NAMES
from pdrscan.training.recipe import Recipe, override_recipe


class Arm(StrEnum):
    BASELINE = "baseline"
    ASSISTED = "assisted"
    BRIGHTENED = "brightened"
    TRANSFERRED = "transferred"
    ALL_MAPS = "all_maps"


ARM_DESCRIPTIONS = {
    Arm.BASELINE: "the image alone",
    Arm.ASSISTED: "the main lesion's map as a fourth channel",
    Arm.BRIGHTENED: "the image, brightened where the main lesion's map is high",
    Arm.TRANSFERRED: "the image alone, starting from the segmenter's encoder weights",
    Arm.ALL_MAPS: "the maps of several lesions as further channels",
}


def parse_arms(names: Sequence[str]) -> list[Arm]:
    """Return the baseline and assisted arms, followed by any others in `names`.

    Raises:
        RecipeError: A name is not that of an arm.
    """
    for name in names:
        if name not in Arm:
            raise RecipeError(f"arms must be among {', '.join(Arm)}; got '{name}'")
    return list(dict.fromkeys([Arm.BASELINE, Arm.ASSISTED, *map(Arm, names)]))


def build_arm_recipe(arm: Arm, recipe: Recipe, dataset_lesions: Sequence[str]) -> Recipe:
    """Return `recipe` with the classifier settings of `arm`.

    Raises:
        RecipeError: `arm` is `all_maps`, and there is only one lesion.
    """
    if arm == Arm.ALL_MAPS:
        has_several_maps = len(recipe.classifier.maps) > 1
        return recipe if has_several_maps else _add_lesions(recipe, dataset_lesions)
    main_lesion = recipe.segmenter.lesions[0]
    overrides: dict[Arm, dict[str, Any]] = {
        Arm.BASELINE: {"maps": ()},
        Arm.ASSISTED: {"maps": [main_lesion], "map_use": "channels"},
        Arm.BRIGHTENED: {"maps": [main_lesion], "map_use": "brighten"},
        Arm.TRANSFERRED: {"maps": (), "start_from_segmenter": True},
    }
    return override_recipe(recipe, {"classifier": overrides[arm]})


def _add_lesions(recipe: Recipe, dataset_lesions: Sequence[str]) -> Recipe:
    pdr_lesions = [name for name in LESION_DISPLAY_NAMES if name in dataset_lesions]
    added_lesions = pdr_lesions if len(pdr_lesions) > 1 else dataset_lesions
    lesions = tuple(dict.fromkeys((*recipe.segmenter.lesions, *added_lesions)))
    if len(lesions) < 2:
        raise RecipeError(f"the all_maps arm needs masks of at least two lesions; got {lesions[0]}")
    return override_recipe(
        recipe, {"segmenter": {"lesions": lesions}, "classifier": {"maps": lesions}}
    )
