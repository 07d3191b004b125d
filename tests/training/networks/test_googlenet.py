from collections import Counter

import pytest
import torch
import torchvision
from torch import nn

from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.networks.googlenet import GoogLeNetEncoder, GoogLeNetFCN, TwoClassUpsampling
from pdrscan.training.recipe import ClassifierStage, load_recipe

PAPER = load_recipe("paper")


def list_modules(network, module_type):
    return [module for module in network.modules() if isinstance(module, module_type)]


def test_encoder_follows_firstaid():
    encoder = GoogLeNetEncoder(3, PAPER.classifier)
    convolutions = list_modules(encoder, nn.Conv2d)
    last_weight = convolutions[-1].weight
    assert Counter(conv.kernel_size[0] for conv in convolutions) == {1: 37, 3: 10, 5: 9, 7: 1}
    assert {norm.eps for norm in list_modules(encoder, nn.BatchNorm2d)} == {1e-5}
    assert last_weight.std().item() == pytest.approx((2 / last_weight[0].numel()) ** 0.5, rel=0.02)


def test_version_1_recipe_builds_torchvision_encoder():
    new_settings = {"googlenet_variant", "googlenet_width", "best_epoch"}
    stage = ClassifierStage(**PAPER.classifier.model_dump(exclude=new_settings))
    layers = torchvision.models.GoogLeNet(aux_logits=False, init_weights=False).children()
    expected_encoder = nn.Sequential(*list(layers)[:16]).eval()
    encoder = GoogLeNetEncoder(3, stage).eval()
    for conv in list_modules(expected_encoder, nn.Conv2d):
        nn.init.kaiming_normal_(conv.weight)
    encoder.load_state_dict(expected_encoder.state_dict())
    image = torch.rand(1, 3, 96, 96)
    assert torch.allclose(encoder(image), expected_encoder(image), atol=1e-5)


@pytest.mark.parametrize(("width", "map_count", "expected"), [(1, 0, 1024), (0.1, 1, 100)])
def test_classifier_width_and_channels(width, map_count, expected):
    stage = PAPER.classifier.model_copy(update={"googlenet_width": width})
    network = Classifier(stage, map_count, 4)
    assert network.encoder[0].conv.in_channels == 3 + map_count
    assert network.head[1].in_features == expected


@pytest.mark.parametrize("stride", [16, 32])
def test_upsampling_equals_two_class_softmax(stride):
    layer, features = TwoClassUpsampling(5, 2, stride), torch.rand(2, 5, 3, 3)
    nn.init.normal_(layer.bias)
    class_logits = nn.ConvTranspose2d.forward(layer, features).unflatten(1, (2, 2))
    assert torch.allclose(layer(features).sigmoid(), class_logits.softmax(1)[:, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("skip_connection", "expected_shapes"),
    [(False, [(1024, 2, 64, 64)]), (True, [(1024, 2, 64, 64), (512, 2, 32, 32)])],
)
def test_fcn_upsamples_green_channel(skip_connection, expected_shapes):
    stage = PAPER.segmenter.model_copy(update={"skip_connection": skip_connection})
    network, image = GoogLeNetFCN(stage, 1).eval(), torch.rand(1, 64, 64, 3, requires_grad=True)
    logits = network(image)
    logits.sum().backward()
    gradients = [layer.weight.grad for layer in list_modules(network, nn.ConvTranspose2d)]
    assert logits.shape == (1, 1, 64, 64)
    assert [gradient.shape for gradient in gradients] == expected_shapes
    assert image.grad.any(dim=(0, 1, 2)).tolist() == [False, True, False]
