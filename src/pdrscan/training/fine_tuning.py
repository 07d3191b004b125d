"""A trained model as the starting point of fine-tuning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import torch
from safetensors.torch import load_file
from torch import nn

from pdrscan.core.errors import RecipeError
from pdrscan.datasets.lesion_names import normalize_lesion_name
from pdrscan.model.spec import WEIGHTS_FILE, ModelSpec, read_spec, verify_model_file
from pdrscan.training.networks.block_width import match_block_widths
from pdrscan.training.recipe import Recipe, override_recipe

FINE_TUNING_EPOCHS = 4
FINE_TUNING_LR_FACTOR = 0.1
OUTPUT_LAYERS = {"segmenter": ("head.2.",), "classifier": ("head.1.", "summary_head.")}


@dataclass(frozen=True)
class PretrainedModel:
    directory: Path
    spec: ModelSpec

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Open a model directory, and normalize its lesion names as those of a data set are.

        Raises:
            ModelError: `model.json` or the weights are missing or damaged.
        """
        spec = read_spec(directory)
        verify_model_file(directory, spec, WEIGHTS_FILE)
        names = {
            field: tuple(map(normalize_lesion_name, getattr(spec, field)))
            for field in ("lesions", "segmenter_outputs", "classifier_maps")
        }
        return cls(directory, spec.model_copy(update=names))

    @property
    def weights_hash(self) -> str:
        return self.spec.checksums[WEIGHTS_FILE]

    def get_fine_tuning_recipe(self) -> Recipe:
        """Return the stored recipe with a short schedule and a lower learning rate."""
        recipe = Recipe.model_validate(self.spec.training["recipe"])
        if recipe.segmenter.fine_tuning:
            return recipe
        stages = {
            name: {
                "pretrained": False,
                "fine_tuning": True,
                "best_epoch": "score" if stage.best_epoch == "last" else stage.best_epoch,
                "epochs": FINE_TUNING_EPOCHS,
                "learning_rate": stage.learning_rate * FINE_TUNING_LR_FACTOR,
            }
            for name, stage in recipe.stages.items()
        }
        stages["segmenter"] |= {
            "folds": 1,
            "mining_epochs": 0,
            "share_of_photographs": 1,
            "own_val_share": 0,
        }
        stages["classifier"]["initial_maps"] = False
        resets: dict[str, Any] = {"distillation": None, "sensitivity": None, "pruning": {}}
        return override_recipe(recipe.model_copy(update=resets), stages)

    def load_weights(
        self, network: nn.Module, prefix: Literal["segmenter", "classifier"], outputs: Sequence[Any]
    ) -> None:
        """Load the stored tensors whose names start with `prefix` into `network`.

        Args:
            network: An output that the stored network lacks keeps its initial weights. Blocks
                that are pruned in the stored network are narrowed.
            prefix: Selects the stored network.
            outputs: Those of `network`: map names, or the result of `list_logits`.

        Raises:
            RecipeError: `network` has another architecture.
        """
        weights = {
            name.removeprefix(f"{prefix}."): tensor
            for name, tensor in load_file(self.directory / WEIGHTS_FILE).items()
            if name.startswith(prefix)
        }
        stored_outputs: Sequence[Any] = (
            self.spec.segmenter_outputs if prefix == "segmenter" else list_logits(self.spec.heads)
        )
        try:
            match_block_widths(network, weights)
            for name, tensor in network.state_dict().items():
                if name.startswith(OUTPUT_LAYERS[prefix]):
                    stored_rows = dict(zip(stored_outputs, weights[name].float(), strict=True))
                    rows = zip(outputs, tensor, strict=True)
                    weights[name] = torch.stack([stored_rows.get(key, row) for key, row in rows])
            network.load_state_dict(weights)
        except (KeyError, RuntimeError, ValueError) as error:
            raise RecipeError(
                f"{self.directory}: its {prefix} has another architecture than the recipe's"
            ) from error


def list_logits(heads: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Return the head and the class of each of a classifier's logits."""
    return [(head, name) for head, names in heads.items() for name in names]
