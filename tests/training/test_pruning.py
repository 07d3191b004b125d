import pytest
import torch

from pdrscan.training.networks.block_width import find_blocks, match_block_widths
from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.networks.segmenter import build_segmenter
from pdrscan.training.pruning.channels import prune_channels
from pdrscan.training.recipe import load_recipe, override_recipe

STAGE = {"network": "mobilenetv3_small_050", "pretrained": False}
RECIPE = override_recipe(load_recipe("default"), {"segmenter": STAGE, "classifier": STAGE})
BUILDERS = {
    "segmenter": lambda: build_segmenter(RECIPE.segmenter, 2),
    "classifier": lambda: Classifier(RECIPE.classifier, 0, 4),
}


def build_redundant_network(name):
    """Return a network whose odd expanded channels repeat the even ones."""
    torch.manual_seed(0)
    network = BUILDERS[name]()
    for block in find_blocks(network).values():
        for key, tensor in block.state_dict().items():
            if key.startswith(("conv_pw.", "conv_dw.")) or "conv_expand" in key:
                tensor[1::2] = tensor[::2]
    with torch.no_grad():
        for _ in range(30):  # fits the running statistics
            network(torch.randn(4, 64, 64, 3))
    return network.eval()


def sample_batches():
    return [[torch.randn(16, 64, 64, 3)] for _ in range(4)]


def get_widths(network):
    return [block.conv_dw.groups for block in find_blocks(network).values()]


@pytest.mark.parametrize("name", BUILDERS)
def test_pruning_removes_redundant_channels_without_changing_logits(name):
    network = build_redundant_network(name)
    widths, images = get_widths(network), torch.randn(8, 64, 64, 3)
    pruned = prune_channels(network, sample_batches(), 0.2)
    assert get_widths(network) == widths
    assert sum(get_widths(pruned)) < 0.9 * sum(widths)

    reloaded = BUILDERS[name]().eval()
    match_block_widths(reloaded, pruned.state_dict())
    reloaded.load_state_dict(pruned.state_dict())
    expected = network(images)
    assert (reloaded(images) - expected).std() < 0.1 * expected.std(0).mean()


def test_fraction_refers_to_unpruned_network():
    pruned = prune_channels(build_redundant_network("segmenter"), sample_batches(), 0.3)
    assert get_widths(prune_channels(pruned, sample_batches(), 0.3)) == get_widths(pruned)
