import shutil

import numpy as np
import onnx
import pytest

import pdrscan
from pdrscan.imaging.geometry import crop_fundus
from pdrscan.imaging.io.decoded_image import decode_array
from pdrscan.model.spec import PRESCREENER_FILE, write_spec
from pdrscan.utils.hashing import compute_sha256

HEALTHY_CLASSES = {"category": "no_nv", "gradable": "yes", "range": "standard", "grade": "0"}


def load_with_constant_prescreener(model, directory, classes):
    """Return a copy of `model` whose prescreener is certain of `classes`, by head."""
    shutil.copytree(model.directory, directory)
    heads = model.spec.heads
    logits = [[20.0 * (classes.get(head) == name) for head in heads for name in heads[head]]]
    image_input = onnx.helper.make_tensor_value_info("picture", onnx.TensorProto.FLOAT, None)
    output = onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, None)
    constant = onnx.numpy_helper.from_array(np.float32(logits))
    node = onnx.helper.make_node("Constant", [], ["logits"], value=constant)
    graph = onnx.helper.make_graph([node], "prescreener", [image_input], [output])
    opsets = [onnx.helper.make_opsetid("", 18)]
    path = directory / PRESCREENER_FILE
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    changes = {
        "checksums": model.spec.checksums | {PRESCREENER_FILE: compute_sha256(path)},
        "thresholds": model.spec.thresholds.model_copy(update={"prescreen": 0.5}),
    }
    write_spec(directory, model.spec.model_copy(update=changes))
    return pdrscan.Model(directory)


def test_prescreener_decides_healthy_image(model, retina_image, tmp_path):
    model = load_with_constant_prescreener(model, tmp_path / "model", HEALTHY_CLASSES)
    prediction = model.predict(crop_fundus(decode_array(retina_image), model.spec.frame_size))
    assert prediction.probability_maps == {}
    assert next(pdrscan.screen(retina_image, model)).flag == "no_pdr_found"


@pytest.mark.parametrize(
    "finding", [{"category": "past_nv"}, {"gradable": "no"}, {"range": "wide"}, {"grade": "2"}]
)
def test_prescreener_defers_any_finding(finding, model, demo_images, tmp_path):
    model = load_with_constant_prescreener(model, tmp_path / "model", HEALTHY_CLASSES | finding)
    assert "nv" in next(pdrscan.screen(demo_images["diseased"], model)).outlines
