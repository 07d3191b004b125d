"""Scoring a trial on the test split, with the calibration and inference that screening uses."""

from dataclasses import dataclass

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray
from pdrscan.core.labels import Split
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.masks import load_target_mask
from pdrscan.evaluation.calibration.fitting import DEFAULT_SENSITIVITY, calibrate_model
from pdrscan.evaluation.scoring import evaluate_lesion, list_reference_lesions
from pdrscan.evaluation.segmentation import SegmentationResult
from pdrscan.experiments.results import SegmentationExample, SegmenterResults
from pdrscan.imaging.geometry import load_fundus_crop
from pdrscan.model.runtime import Model
from pdrscan.model.spec import Head
from pdrscan.screening.pipeline import InferenceOutputs
from pdrscan.screening.postprocessing import find_lesions
from pdrscan.training.pipeline import TrainedClassifier, TrainingPipeline
from pdrscan.training.torch_model import TorchModel
from pdrscan.training.work_directory import CROP_CACHE_DIRECTORY
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.hashing import compute_key

EXAMPLE_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class ScoredTrial:
    model: Model
    probabilities: FloatArray  # (test samples, classes)
    segmentation_results: list[dict[str, SegmentationResult]]  # per test sample, by lesion


def score_trial(pipeline: TrainingPipeline, classifier: TrainedClassifier) -> ScoredTrial:
    """Calibrate on the validation split as `train` does, then predict the test split."""
    dataset, progress = pipeline.dataset, pipeline.context.progress
    spec = pipeline.build_spec(classifier)
    segmenter = pipeline.segmenter
    crop_cache = pipeline.context.directory / CROP_CACHE_DIRECTORY  # deleted when the study ends
    cache_directory = crop_cache / compute_key(segmenter.directory.name)
    model = TorchModel(segmenter.network, classifier.network, spec, cache_directory)
    val_samples, test_samples = dataset.get_split(Split.VAL), dataset.get_split(Split.TEST)
    model.spec = calibrate_model(model, dataset, val_samples, DEFAULT_SENSITIVITY, progress)

    def score_sample(sample: Sample) -> tuple[list[float], dict[str, SegmentationResult]]:
        inference = _run_inference(model, sample)
        lesions = list_reference_lesions(dataset, sample, spec.lesions)
        return (
            list(inference.prediction.head_probabilities[Head.CATEGORY].values()),
            {lesion: evaluate_lesion(dataset, sample, lesion, inference) for lesion in lesions},
        )

    title = f"Scoring the {classifier.task.name}"
    scores = list(progress(map_in_threads(score_sample, test_samples), title, len(test_samples)))
    return ScoredTrial(
        model=model,
        probabilities=np.array([probabilities for probabilities, _ in scores]),
        segmentation_results=[results for _, results in scores],
    )


def collect_segmenter_results(pipeline: TrainingPipeline, trial: ScoredTrial) -> SegmenterResults:
    """Return the segmenter's test results, which are the same in each trial of `pipeline`."""
    return SegmenterResults(
        segmentation_results={
            lesion: [results[lesion] for results in trial.segmentation_results if lesion in results]
            for lesion in pipeline.lesions
        },
        examples=_select_examples(pipeline.dataset, trial),
        train_count=len(pipeline.cross_validation.train),
        val_count=len(pipeline.cross_validation.val),
    )


def _run_inference(model: Model, sample: Sample) -> InferenceOutputs:
    """Run screening's inference without its triage, which applies to retinopathy classes only."""
    crop = load_fundus_crop(sample.path, model.spec.frame_size)
    prediction = model.predict(crop)
    return InferenceOutputs(crop, prediction, find_lesions(prediction, crop, model.spec))


def _select_examples(dataset: Dataset, trial: ScoredTrial) -> list[SegmentationExample]:
    """Return examples of the main lesion, at even ranks from the best Dice to the worst."""
    lesion = trial.model.spec.lesions[0]
    test_samples = dataset.get_split(Split.TEST)
    dice_by_sample = {
        sample: float(results[lesion].counts.dice)
        for sample, results in zip(test_samples, trial.segmentation_results, strict=True)
        if lesion in results and results[lesion].counts.target_area
    }
    ranked_samples = sorted(dice_by_sample, key=dice_by_sample.__getitem__, reverse=True)
    ranks = np.linspace(0, len(ranked_samples) - 1, min(EXAMPLE_COUNT, len(ranked_samples)))
    examples = []
    for sample in (ranked_samples[round(rank)] for rank in ranks):
        inference = _run_inference(trial.model, sample)
        mask = load_target_mask(dataset, sample, lesion, inference.crop)
        probability_map = cv2.resize(inference.prediction.probability_maps[lesion], mask.shape)
        examples.append(
            SegmentationExample(
                name=sample.image,
                dice=dice_by_sample[sample],
                image=inference.crop.image,
                mask=mask,
                probability_map=np.asarray(probability_map, np.float32),
            )
        )
    return examples
