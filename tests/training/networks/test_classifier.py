import timm
import torch

from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.networks.segmenter import build_segmenter
from pdrscan.training.recipe import load_recipe, override_recipe

UNTRAINED = {"pretrained": False}
RECIPE = override_recipe(load_recipe("default"), {"segmenter": UNTRAINED, "classifier": UNTRAINED})


def test_map_channels_start_at_zero():
    torch.manual_seed(0)
    original = timm.create_model(RECIPE.classifier.network)
    torch.manual_seed(0)
    classifier = Classifier(RECIPE.classifier, 2, 4).eval()
    image, maps = torch.rand(1, 64, 64, 3), torch.rand(1, 2, 8, 8)
    assert torch.equal(classifier.encoder.conv_stem.weight[:, :3], original.conv_stem.weight)
    assert not classifier.encoder.conv_stem.weight[:, 3:].any()
    assert torch.equal(classifier(image, maps), classifier(image, maps * 0))


def test_copy_encoder_weights_copies_every_parameter():
    segmenter = build_segmenter(RECIPE.segmenter, 1)
    classifier = Classifier(RECIPE.classifier, 0, 4)
    for parameter in segmenter.parameters():
        parameter.data.normal_()
    classifier.copy_encoder_weights(segmenter)
    # The segmenter's encoder is a prefix of the classifier's.
    pairs = zip(segmenter.encoder.named_parameters(), classifier.encoder.parameters(), strict=False)
    is_copied = {name: torch.equal(source, target) for (name, source), target in pairs}
    assert sum(".se." in name for name in is_copied) == 20
    assert all(is_copied.values())


def test_copy_encoder_weights_maps_single_channel_to_green():
    paper = load_recipe("paper")
    segmenter, classifier = build_segmenter(paper.segmenter, 1), Classifier(paper.classifier, 0, 4)
    classifier.copy_encoder_weights(segmenter)
    weight = classifier.encoder[0].conv.weight
    assert torch.equal(weight[:, 1:2], segmenter.encoder[0].conv.weight)
    assert not weight[:, [0, 2]].any()
