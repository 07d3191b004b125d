"""The networks of a model directory, joined so that they are trained in one backward pass."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pdrscan.core.labels import EVIDENCE_MAPS
from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.networks.segmenter import Segmenter

PROJECTION_WIDTH = 256


@dataclass(frozen=True)
class StudentOutputs:
    logits: Tensor
    prescreener_logits: Tensor
    map_logits: Tensor  # the supervised maps, then EVIDENCE_MAPS
    projected_features: tuple[Tensor, ...]  # of each network, with the teacher's channel count


class Student(nn.Module):
    map_indices: Tensor

    def __init__(
        self,
        segmenter: Segmenter,
        classifier: Classifier,
        prescreener: Classifier,
        classifier_map_indices: list[int],
        teacher_feature_count: int,
    ):
        super().__init__()
        self.segmenter, self.classifier, self.prescreener = segmenter, classifier, prescreener
        self.register_buffer("map_indices", torch.tensor(classifier_map_indices))
        # Used only by the feature distillation loss, and not exported.
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(network.feature_count, PROJECTION_WIDTH, 1),
                nn.GELU(),
                nn.Conv2d(PROJECTION_WIDTH, teacher_feature_count, 1),
            )
            for network in (segmenter, classifier, prescreener)
        )

    def forward(self, images: Tensor, classifier_images: Tensor) -> StudentOutputs:
        levels = self.segmenter.extract_features(images)
        map_logits = self.segmenter.decode_features(levels).float()
        lesion_maps, evidence_maps = map_logits.sigmoid().tensor_split([-len(EVIDENCE_MAPS)], 1)
        # Detached, so that the classification loss cannot change what a lesion map means.
        maps = torch.cat([lesion_maps.detach(), evidence_maps], 1)[:, self.map_indices]
        if self.training:
            # The classifier must still read the image when the segmenter misses a lesion.
            random_values = torch.rand(len(maps), 1, 1, 1, device=maps.device)
            maps = maps * (random_values > self.classifier.stage.map_dropout)
        classifier_features = self.classifier.extract_features(classifier_images, maps)
        prescreener_features = self.prescreener.extract_features(classifier_images)
        features = levels[-1], classifier_features, prescreener_features
        return StudentOutputs(
            self.classifier.classify_features(classifier_features, maps).float(),
            self.prescreener.classify_features(prescreener_features).float(),
            map_logits,
            tuple(
                project(level) for project, level in zip(self.projections, features, strict=True)
            ),
        )
