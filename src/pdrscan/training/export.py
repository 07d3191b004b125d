"""Export of trained networks: ONNX graphs to screen with, and safetensors to fine-tune from."""

import logging
import warnings
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from pdrscan.model.spec import CLASSIFIER_FILE, PRESCREENER_FILE, SEGMENTER_FILE, WEIGHTS_FILE
from pdrscan.training.graph_rewriting import (
    split_input_convolution,
    store_weights_in_half_precision,
)
from pdrscan.training.recipe import Recipe
from pdrscan.utils.hashing import compute_sha256


def export_networks(
    segmenter: nn.Module,
    classifier: nn.Module,
    map_count: int,
    recipe: Recipe,
    directory: Path,
    prescreener: nn.Module | None = None,
) -> dict[str, str]:
    """Write the networks into `directory`, and leave them holding the stored, rounded weights.

    Args:
        segmenter: Returns map logits.
        classifier: Reads an image and `map_count` maps.
        map_count: 0 for a classifier that reads the image alone.
        recipe: Gives the input sizes.
        directory: Created if it is missing.
        prescreener: Reads the classifier's image alone. Exported to ONNX only.

    Returns:
        The SHA-256 of each file, by file name.
    """
    directory.mkdir(parents=True, exist_ok=True)
    networks = nn.ModuleDict({"segmenter": segmenter, "classifier": classifier}).cpu().eval()
    # Half precision halves the file. Statistics and biases are small, and need their range.
    weights = {
        name: (tensor.half() if tensor.dim() > 1 else tensor).contiguous().clone()
        for name, tensor in networks.state_dict().items()
    }
    networks.load_state_dict(weights)
    save_file(weights, directory / WEIGHTS_FILE)
    (directory / WEIGHTS_FILE).chmod(0o644)

    crop_size, classifier_size = recipe.frame_size, recipe.classifier.size
    map_size = crop_size // recipe.segmenter.stride
    image = {"picture": torch.zeros(2, crop_size, crop_size, 3)}
    classifier_image = {"picture": torch.zeros(2, classifier_size, classifier_size, 3)}
    maps = {"maps": torch.zeros(2, map_count, map_size, map_size)} if map_count else {}
    graphs: dict[str, tuple[nn.Module, dict[str, Tensor]]] = {
        SEGMENTER_FILE: (nn.Sequential(segmenter, nn.Sigmoid()), image),
        CLASSIFIER_FILE: (classifier, classifier_image | maps),
    }
    if prescreener:
        graphs[PRESCREENER_FILE] = prescreener.cpu(), classifier_image
    for file_name, (network, inputs) in graphs.items():
        _write_graph(network, inputs, directory / file_name)
    return {name: compute_sha256(directory / name) for name in (*graphs, WEIGHTS_FILE)}


def _write_graph(network: nn.Module, inputs: dict[str, Tensor], path: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval().to(memory_format=torch.contiguous_format),
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=[{0: batch} for _ in inputs],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter's metadata holds stack traces, with the paths of the machine that trained.
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for element in (graph, *graph.node, *values):
        element.ClearField("metadata_props")
    split_input_convolution(graph)
    store_weights_in_half_precision(graph)
    onnx.save(model, path)
