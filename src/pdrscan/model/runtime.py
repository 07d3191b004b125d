"""Inference: a fundus crop becomes probability maps and calibrated class probabilities."""

import os
from pathlib import Path

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray, ProbabilityMap
from pdrscan.core.errors import ModelError
from pdrscan.imaging.geometry import FundusCrop
from pdrscan.model.batching import Network
from pdrscan.model.fusion import compute_map_scores
from pdrscan.model.prediction import Prediction, build_prediction
from pdrscan.model.preprocessing import preprocess_image, resize_crop
from pdrscan.model.sessions import load_network
from pdrscan.model.spec import (
    CLASSIFIER_FILE,
    DEFAULT_MODEL_DIRECTORY,
    PRESCREENER_FILE,
    SEGMENTER_FILE,
    read_spec,
    verify_model_file,
)

TTA_TRIGGER_PROBABILITY = 0.4  # the peak of the main lesion's map


class Model:
    """A loaded model directory. Threads may share it; each call uses one core.

    Args:
        directory: The model directory. The default is the shipped model.
        device: `cpu` or `cuda`.

    Raises:
        ModelError: A file is missing or damaged, or its format is newer than this pdrscan.
        PdrscanError: `device` cannot be used.
    """

    def __init__(
        self, directory: str | os.PathLike[str] = DEFAULT_MODEL_DIRECTORY, device: str = "cpu"
    ):
        self.directory = Path(directory)
        self.spec = read_spec(self.directory)

        def load(file_name: str) -> Network:
            return load_network(verify_model_file(self.directory, self.spec, file_name), device)

        self._segmenter, self._classifier = load(SEGMENTER_FILE), load(CLASSIFIER_FILE)
        has_prescreener = PRESCREENER_FILE in self.spec.checksums
        self._prescreener = load(PRESCREENER_FILE) if has_prescreener else None

    def predict(self, crop: FundusCrop) -> Prediction:
        """Return the prescreener's prediction for a plainly healthy eye, else the full one.

        Raises:
            ModelError: A network's output is not finite.
        """
        classifier_image = self._preprocess_for_classifier(crop)
        thresholds = self.spec.thresholds
        prediction = self._run_prescreener(classifier_image)
        if prediction and prediction.compute_threshold_ratio(thresholds) < thresholds.prescreen:
            return prediction
        return self._run_full_model(crop, classifier_image)

    def predict_each_stage(self, crop: FundusCrop) -> tuple[Prediction | None, Prediction]:
        """Return the prescreener's prediction, if there is a prescreener, and the full one.

        Raises:
            ModelError: A network's output is not finite.
        """
        classifier_image = self._preprocess_for_classifier(crop)
        return self._run_prescreener(classifier_image), self._run_full_model(crop, classifier_image)

    def _preprocess_for_classifier(self, crop: FundusCrop) -> FloatArray:
        resized = resize_crop(crop.image, crop.fov_mask, self.spec.classifier_size)
        return preprocess_image(*resized, self.spec.preprocessing)

    def _run_prescreener(self, classifier_image: FloatArray) -> Prediction | None:
        if self._prescreener is None:
            return None
        logits = self._prescreener({"picture": classifier_image[None]})[0]
        return build_prediction(self._require_finite(logits), {}, {}, self.spec)

    def _run_full_model(self, crop: FundusCrop, classifier_image: FloatArray) -> Prediction:
        spec = self.spec
        images = preprocess_image(crop.image, crop.fov_mask, spec.preprocessing), classifier_image
        maps, logits = self._run_networks(*images)
        if maps[spec.segmenter_outputs.index(spec.lesions[0])].max() > TTA_TRIGGER_PROBABILITY:
            # Test-time augmentation: a real lesion survives a 180° rotation, and noise seldom does.
            rotated_images = (np.asarray(cv2.flip(image, -1), np.float32) for image in images)
            rotated_maps, rotated_logits = self._run_networks(*rotated_images)
            maps, logits = (maps + rotated_maps[:, ::-1, ::-1]) / 2, (logits + rotated_logits) / 2
        named_maps = dict(zip(spec.segmenter_outputs, maps, strict=True))
        map_scores = compute_map_scores(named_maps, crop.fov_mask)
        return build_prediction(logits, named_maps, map_scores, spec)

    def _run_networks(
        self, image: FloatArray, classifier_image: FloatArray
    ) -> tuple[ProbabilityMap, FloatArray]:
        """Return the segmenter's maps and the classifier's logits."""
        maps = self._require_finite(self._segmenter({"picture": image[None]}))
        inputs = {"picture": classifier_image[None]}
        if names := self.spec.classifier_maps:
            inputs["maps"] = maps[:, [self.spec.segmenter_outputs.index(name) for name in names]]
        return maps[0], self._require_finite(self._classifier(inputs)[0])

    def _require_finite(self, output: FloatArray) -> FloatArray:
        if not np.isfinite(output).all():
            raise ModelError(f"{self.directory}: the model's output is not a number")
        return output
