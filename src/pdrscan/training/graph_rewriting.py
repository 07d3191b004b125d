"""Rewrites of an exported ONNX graph, for a smaller file and faster inference."""

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

MIN_HALF_PRECISION_SIZE = 4096  # elements; smaller weights stay in float32
IMAGE_CHANNEL_COUNT = 3


def split_input_convolution(graph: onnx.GraphProto) -> None:
    """Convolve the image and the maps apart, and add the results, if they are concatenated.

    ONNX Runtime has a faster kernel for fewer than 8 input channels, and two copies are saved.
    """
    index, conv = next(item for item in enumerate(graph.node) if item[1].op_type == "Conv")
    source = next(node for node in graph.node if conv.input[0] in node.output)
    if source.op_type != "Concat":
        return
    weight = next(tensor for tensor in graph.initializer if tensor.name == conv.input[1])
    image_weight, map_weight = np.split(to_array(weight), [IMAGE_CHANNEL_COUNT], axis=1)
    weight.CopyFrom(from_array(image_weight, weight.name))
    graph.initializer.append(from_array(map_weight, "map_weight"))
    map_conv = make_node("Conv", [source.input[1], "map_weight"], ["map_features"])
    map_conv.attribute.extend(conv.attribute)
    addition = make_node("Add", ["image_features", "map_features"], conv.output)
    conv.input[0], conv.output[0] = source.input[0], "image_features"
    graph.node.insert(index + 1, map_conv)
    graph.node.insert(index + 2, addition)
    graph.node.remove(source)
    graph.ClearField("value_info")  # It holds the weight's former shape.


def store_weights_in_half_precision(graph: onnx.GraphProto) -> None:
    """Halve the file. ONNX Runtime folds the casts when it loads, and computes in float32."""
    for initializer in graph.initializer:
        name, weights = initializer.name, to_array(initializer)
        is_large = weights.dtype == np.float32 and weights.size >= MIN_HALF_PRECISION_SIZE
        if is_large and np.abs(weights).max() < np.finfo(np.float16).max:
            half_name = f"{name}.half"
            initializer.CopyFrom(from_array(weights.astype("f2"), half_name))
            graph.node.insert(0, make_node("Cast", [half_name], [name], to=onnx.TensorProto.FLOAT))
