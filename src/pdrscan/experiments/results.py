"""A study's test predictions, and the metrics and conclusion that derive from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdrscan.core.arrays import FloatArray, MaskImage, ProbabilityMap, RgbImage
from pdrscan.core.labels import SPLITS
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.validation import describe_label
from pdrscan.evaluation.bootstrap import Estimate
from pdrscan.evaluation.classification import ClassificationResults
from pdrscan.evaluation.intervals import estimate_proportion
from pdrscan.evaluation.segmentation import SegmentationResult, compute_segmentation_metrics
from pdrscan.experiments.arms import Arm
from pdrscan.experiments.comparison import compare_arms, estimate_trial_mean, summarize_arm

SIGNIFICANCE_LEVEL = 0.05
MODEL_LABELERS = ("model", "both")  # values of the `label_by` column

type ResultsByArm = dict[Arm, list[ClassificationResults]]  # one entry per trial


@dataclass(frozen=True, kw_only=True)
class SegmentationExample:
    name: str
    dice: float
    image: RgbImage
    mask: MaskImage
    probability_map: ProbabilityMap  # at the size of `mask`


@dataclass(frozen=True, kw_only=True)
class SegmenterResults:
    segmentation_results: dict[str, list[SegmentationResult]]  # by lesion, the main one first
    examples: list[SegmentationExample]
    train_count: int
    val_count: int


@dataclass(frozen=True, kw_only=True)
class StudyResults:
    dataset: Dataset
    test_samples: Sequence[Sample]
    probabilities: dict[Arm, list[FloatArray]]  # per trial, of shape (test samples, classes)
    segmenter: SegmenterResults

    @cached_property
    def classification_results(self) -> ResultsByArm:
        return self._select_results(range(len(self.test_samples)))

    def compute_metrics(self) -> dict[str, Any]:
        """Return the measured entries of `study.json`."""
        results = self.classification_results
        comparisons = {
            arm: compare_arms(trials, results[Arm.BASELINE])
            for arm, trials in results.items()
            if arm != Arm.BASELINE
        }
        main_comparison = comparisons[Arm.ASSISTED]
        failures = list(self._describe_failures())
        verdicts = [_describe_effect(name, effect) for name, effect in main_comparison.items()]
        majority_class, majority_accuracy = self._estimate_majority_accuracy()
        return {
            "conclusion": " ".join(failures + verdicts),
            "failures": failures,
            "classes": self.dataset.classes,
            "counts": self._count_labels(),
            "model_labelled": sum(
                sample.label_by in MODEL_LABELERS for sample in self.test_samples if sample.category
            ),
            "segmenter": {
                "train": self.segmenter.train_count,
                "val": self.segmenter.val_count,
                "lesions": {
                    lesion: compute_segmentation_metrics(lesion_results)
                    for lesion, lesion_results in self.segmenter.segmentation_results.items()
                },
            },
            "majority_class": {"name": majority_class, "accuracy": majority_accuracy},
            "arms": {arm: summarize_arm(trials) for arm, trials in results.items()},
            "t_test": {name: main_comparison["accuracy"][name] for name in ("t", "p")},
            "against_baseline": comparisons,
            "accuracy_by_source": self._estimate_accuracy_by_source(),
        }

    def _describe_failures(self) -> Iterator[str]:
        """Yield a sentence for each stage that has not learned its task."""
        lesion, results = next(iter(self.segmenter.segmentation_results.items()))
        if results and not any(result.counts.predicted_area for result in results):
            yield (
                f"The segmenter marks no {lesion} in any of {len(results)} test images, "
                "so this study does not test the value of a segmentation."
            )
        constant_arms = [
            f"{arm} in {count} of {len(trials)} trials"
            for arm, trials in self.classification_results.items()
            if (count := sum(len(set(trial.predicted_labels)) == 1 for trial in trials))
        ]
        if constant_arms:
            yield f"A classifier predicts one class for every image: {', '.join(constant_arms)}."

    def _estimate_majority_accuracy(self) -> tuple[str, Estimate | None]:
        """Return the most frequent test class, and the accuracy of always predicting it."""
        results = self.classification_results[Arm.BASELINE][0]
        label = int(np.bincount(results.true_labels).argmax())
        accuracy = estimate_proportion(results.true_labels == label, results.patients)
        return self.dataset.classes[label], accuracy

    def _select_results(self, indices: Sequence[int]) -> ResultsByArm:
        samples, classes = [self.test_samples[index] for index in indices], self.dataset.classes
        return {
            arm: [
                ClassificationResults.from_samples(samples, trial[list(indices)], classes)
                for trial in trials
            ]
            for arm, trials in self.probabilities.items()
        }

    def _estimate_accuracy_by_source(self) -> dict[str, dict[Arm, Estimate | None]]:
        indices_by_source: dict[str, list[int]] = {}
        for index, sample in enumerate(self.test_samples):
            if sample.source and sample.category:
                indices_by_source.setdefault(sample.source, []).append(index)
        return {
            source: {
                arm: estimate_trial_mean(trials, "accuracy")
                for arm, trials in self._select_results(indices).items()
            }
            for source, indices in sorted(indices_by_source.items())
        }

    def _count_labels(self) -> dict[str, list[int]]:
        counts = Counter((describe_label(sample), sample.split) for sample in self.dataset.samples)
        labels = dict.fromkeys([*self.dataset.classes, *sorted(label for label, _ in counts)])
        return {label: [counts[label, split] for split in SPLITS] for label in labels}


def _describe_effect(metric_name: str, effect: dict[str, Any]) -> str:
    difference, p_value = effect["difference"], effect["p"]
    if p_value is None:
        test_text = "no p-value without trials that vary"
    else:
        test_text = f"t-test over trials p = {p_value:.2g}"
    # An effect must exceed both sources of variance: the training runs and the test patients.
    is_significant = p_value is not None and p_value < SIGNIFICANCE_LEVEL
    if is_significant and not difference.low <= 0 <= difference.high:
        verdict = "The map helps" if difference.value > 0 else "The map harms"
    else:
        verdict = "No effect of the map is established"
    value, low, high = (
        f"{100 * fraction:+.1f}" for fraction in (difference.value, difference.low, difference.high)
    )
    return (
        f"{verdict}: {metric_name.replace('_', ' ')} changes by {value} points "
        f"(95% interval {low} to {high}, n={difference.n}; {test_text})."
    )
