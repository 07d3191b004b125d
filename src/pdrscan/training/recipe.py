"""A recipe: every setting of networks, inputs and schedule, read from TOML."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from pdrscan.core.errors import RecipeError
from pdrscan.core.schema import FrozenModel
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.lesion_names import normalize_lesion_name
from pdrscan.model.preprocessing import Preprocessing

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
GOOGLENET = "googlenet"
type Fraction = Annotated[float, Field(ge=0, le=1)]
type ImageSize = Annotated[int, Field(ge=32, multiple_of=32)]
type LesionName = Annotated[str, AfterValidator(normalize_lesion_name)]


class Stage(FrozenModel):
    """The settings that the segmenter and the classifier both have.

    Recipes are stored in `model.json`, so a new setting defaults to the earlier behavior.
    """

    network: str
    pretrained: bool
    size: ImageSize
    epochs: PositiveInt
    batch_size: PositiveInt
    draws_per_photograph: PositiveFloat
    learning_rate: PositiveFloat
    new_layer_rate: PositiveFloat
    weight_decay: float = Field(ge=0)
    dropout: Fraction
    optimiser: Literal["adamw", "rmsprop"] = "adamw"
    decay: Fraction | None = None
    fine_tuning: bool = False
    best_epoch: Literal["score", "loss", "last"] = "score"
    frozen_modules: tuple[str, ...] = ()
    googlenet_variant: Literal["torchvision", "firstaid"] = "torchvision"
    googlenet_width: PositiveFloat = 1


class SegmenterStage(Stage):
    lesions: tuple[LesionName, ...] = Field(min_length=1)
    helpers: tuple[LesionName, ...]
    stride: Literal[1, 2, 4, 8]
    centred_on: dict[LesionName, Fraction]
    synthetic_new_vessels: Fraction
    transplants: Fraction
    folds: int = Field(ge=1)
    fold_effort: PositiveFloat
    mining_epochs: int = Field(0, ge=0)
    mosaics: Fraction = 0
    dice_loss: bool = True
    skip_connection: bool = False
    also_counts: dict[LesionName, LesionName] = {}
    share_of_photographs: Fraction = 1
    own_val_share: Fraction = 0

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.lesions, *self.helpers)))

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if (self.stride == 1) != (self.network == GOOGLENET):
            raise ValueError(f"stride must be 1 for {GOOGLENET}, and 2, 4 or 8 for other networks")
        return self


class ClassifierStage(Stage):
    maps: tuple[LesionName, ...]
    balance: Fraction
    spoiled: Fraction
    other_pictures: Fraction
    map_use: Literal["channels", "brighten"] = "channels"
    map_gain: PositiveFloat = 4
    consistency: float = Field(0, ge=0)
    peak_pooling: bool = True
    extra_heads: bool = True
    start_from_segmenter: bool = False
    synthetic_new_vessels: Fraction = 0
    map_dropout: Fraction = 0.1
    label_noise: Fraction = 0
    initial_maps: bool = False


class DistillationSettings(FrozenModel):
    """Replaces the schedules of both stages, which then apply to fine-tuning alone."""

    teacher_network: str
    pretrained: bool
    teacher_size: PositiveInt
    teacher_steps: PositiveInt
    teacher_batch_size: Annotated[int, Field(ge=2)]
    teacher_learning_rate: PositiveFloat
    prescreener_network: str
    student_steps: PositiveInt
    student_batch_size: Annotated[int, Field(ge=2)]
    student_learning_rate: PositiveFloat


class PruningSettings(FrozenModel):
    fraction: Annotated[float, Field(gt=0, lt=1)]
    steps: PositiveInt


class Recipe(FrozenModel):
    frame_size: ImageSize
    preprocessing: Preprocessing
    seed: int = Field(ge=0)
    segmenter: SegmenterStage
    classifier: ClassifierStage
    augmentation: Literal["cameras", "paper"] = "cameras"
    exclude_ungradable: bool = False
    fusion: bool = False
    sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None
    trials: PositiveInt = 3
    distillation: DistillationSettings | None = None
    pruning: dict[Literal["segmenter", "classifier"], PruningSettings] = {}

    @model_validator(mode="after")
    def _check_classifier_maps(self) -> Self:
        if missing_maps := set(self.classifier.maps) - set(self.segmenter.outputs):
            raise ValueError(f"classifier.maps has {min(missing_maps)}, which the segmenter lacks")
        return self

    @property
    def stages(self) -> dict[str, Stage]:
        return {"segmenter": self.segmenter, "classifier": self.classifier}

    def includes_sample(self, sample: Sample) -> bool:
        """Return False for an ungradable `sample` if `exclude_ungradable` is set."""
        return sample.is_gradable is not False or not self.exclude_ungradable

    def get_shared_settings(self) -> dict[str, Any]:
        """Return the non-default settings outside the stages that affect both of them."""
        return self.model_dump(include={"preprocessing", "augmentation"}, exclude_defaults=True)


def load_recipe(name: str) -> Recipe:
    """Return a built-in recipe, or read a TOML file that overrides the one in its `based_on`.

    Raises:
        RecipeError: `name` is neither, or a setting is invalid.
    """
    return _validate_settings(name, _read_settings(name))


def override_recipe(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    """Return `recipe` with `changes`, which have the structure of a recipe file.

    Raises:
        RecipeError: A setting is invalid.
    """
    return _validate_settings("settings", _merge_settings(recipe.model_dump(), changes))


def adapt_recipe_to_lesions(recipe: Recipe, dataset_lesions: Sequence[str]) -> Recipe:
    """Drop the lesions that the data set lacks. If it has none of them, use its own instead."""
    shared_lesions = [lesion for lesion in recipe.segmenter.lesions if lesion in dataset_lesions]
    if shared_lesions or not dataset_lesions:
        lesions = shared_lesions or recipe.segmenter.lesions
        maps = [
            name for name in recipe.classifier.maps if name in (*lesions, *recipe.segmenter.helpers)
        ]
        return override_recipe(
            recipe, {"segmenter": {"lesions": lesions}, "classifier": {"maps": maps}}
        )
    segmenter = {"lesions": dataset_lesions, "helpers": (), "also_counts": {}}
    return override_recipe(
        recipe, {"segmenter": segmenter, "classifier": {"maps": dataset_lesions}}
    )


def scale_recipe(recipe: Recipe, epochs: int | None, size: int | None) -> Recipe:
    """Return `recipe` with another schedule or resolution. None keeps the recipe's value.

    Args:
        recipe: The recipe to scale.
        epochs: For both stages. `mining_epochs` is scaled in proportion.
        size: The new `frame_size`. Each stage's `size` is scaled in proportion.
    """
    size = size or recipe.frame_size
    stages = {
        name: {
            "epochs": epochs or stage.epochs,
            "size": max(32, 32 * round(stage.size * size / recipe.frame_size / 32)),
        }
        for name, stage in recipe.stages.items()
    }
    epoch_factor = stages["segmenter"]["epochs"] / recipe.segmenter.epochs
    stages["segmenter"]["mining_epochs"] = round(recipe.segmenter.mining_epochs * epoch_factor)
    return override_recipe(recipe, {"frame_size": size, **stages})


def _validate_settings(name: str, settings: dict[str, Any]) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        messages = (
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
        )
        raise RecipeError(f"recipe {name}: {'; '.join(messages)}") from error


def _read_settings(name: str) -> dict[str, Any]:
    built_in_paths = {path.stem: path for path in RECIPE_DIRECTORY.glob("*.toml")}
    choices = ", ".join(built_in_paths)
    try:
        settings = tomllib.loads(
            built_in_paths.get(name, Path(name)).read_text(encoding="utf-8-sig")
        )
    except OSError as error:
        raise RecipeError(
            f"recipe {name}: {error.strerror}; give a TOML file or one of {choices}"
        ) from error
    except ValueError as error:
        raise RecipeError(f"recipe {name}: {error}") from error
    if name in built_in_paths and "based_on" not in settings:
        return settings
    base = settings.pop("based_on", "default")
    if base not in built_in_paths:
        raise RecipeError(f"recipe {name}: based_on must be one of {choices}")
    return _merge_settings(_read_settings(base), settings)


def _merge_settings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: base[key] | value
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }
