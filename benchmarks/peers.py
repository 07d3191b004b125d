"""Two plain PyTorch graders to compare with. Random weights do not change their speed.

Usage: python benchmarks/peers.py paper|efficientnet IMAGE_DIRECTORY OUTPUT_CSV
"""

import csv
import sys
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor


def build_googlenet(channel_count, class_count):
    network = torchvision.models.GoogLeNet(class_count, aux_logits=False, init_weights=False)
    network.conv1.conv = nn.Conv2d(channel_count, 64, 7, stride=2, padding=3, bias=False)
    return network.eval()


def build_paper_pipeline():
    encoder = list(build_googlenet(1, 2).children())[:-3]
    segmenter = nn.Sequential(*encoder, nn.ConvTranspose2d(1024, 2, 64, stride=32, padding=16))
    classifier = build_googlenet(4, 4)
    return lambda rgb: classifier(torch.cat([rgb, segmenter(rgb[:, 1:2]).softmax(1)[:, 1:]], 1))


def build_efficientnet():
    return torchvision.models.efficientnet_b0(num_classes=5).eval()


def main(peer, image_directory, output_path):
    network = {"paper": build_paper_pipeline, "efficientnet": build_efficientnet}[peer]()
    with open(output_path, "w", newline="") as file, torch.inference_mode():
        for path in sorted(Path(image_directory).iterdir()):
            image = Image.open(path).convert("RGB").resize((512, 512), Image.Resampling.BILINEAR)
            probabilities = network(to_tensor(image)[None]).softmax(1)[0]
            csv.writer(file).writerow([path, *probabilities.tolist()])


if __name__ == "__main__":
    main(*sys.argv[1:])
