"""Metrics of multi-class predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdrscan.core.arrays import FloatArray, IntArray, StringArray
from pdrscan.datasets.labels import Sample
from pdrscan.evaluation import metrics
from pdrscan.evaluation.bootstrap import Estimate
from pdrscan.evaluation.intervals import estimate_auc, estimate_bounded_metric, estimate_proportion


@dataclass(frozen=True)
class ClassificationResults:
    """The images whose class is labelled. The `compute_` methods follow `metrics`."""

    classes: tuple[str, ...]
    patients: StringArray  # (n,)
    true_labels: IntArray  # (n,), indices into `classes`
    probabilities: FloatArray  # (n, classes)

    @classmethod
    def from_samples(
        cls, samples: Sequence[Sample], probabilities: FloatArray, classes: tuple[str, ...]
    ) -> ClassificationResults:
        """Select the samples that have a category, and their rows of `probabilities`."""
        indices = [index for index, sample in enumerate(samples) if sample.category]
        return cls(
            classes,
            np.array([samples[index].patient for index in indices]),
            np.array([classes.index(samples[index].category) for index in indices], int),
            probabilities.reshape(-1, len(classes))[indices],
        )

    @property
    def predicted_labels(self) -> IntArray:
        return np.asarray(self.probabilities.argmax(axis=1))

    def compute_accuracy(self, weights: FloatArray) -> FloatArray:
        return metrics.compute_mean(self.true_labels == self.predicted_labels, weights)

    def compute_balanced_accuracy(self, weights: FloatArray) -> FloatArray:
        return metrics.compute_balanced_accuracy(self.true_labels, self.predicted_labels, weights)

    def compute_auc(self, weights: FloatArray, index: int) -> FloatArray:
        return metrics.compute_auc(self.true_labels == index, self.probabilities[:, index], weights)

    def compute_confusion_matrix(self) -> list[list[int]]:
        return metrics.compute_confusion_matrix(
            self.true_labels, self.predicted_labels, len(self.classes)
        )

    def estimate_balanced_accuracy(self) -> Estimate | None:
        """Return the balanced accuracy, with an interval that the rarest class bounds."""
        patient_counts = [
            len(set(self.patients[self.true_labels == label])) for label in set(self.true_labels)
        ]
        return estimate_bounded_metric(
            self.compute_balanced_accuracy,
            self.patients,
            patient_count=min(patient_counts, default=0) * len(patient_counts),
        )

    def compute_class_metrics(self) -> dict[str, dict[str, Estimate | None]]:
        """Return each class's one-versus-rest sensitivity, specificity and AUC."""
        class_metrics = {}
        for index, name in enumerate(self.classes):
            is_true, is_predicted = self.true_labels == index, self.predicted_labels == index
            class_metrics[name] = {
                "sensitivity": estimate_proportion(is_predicted[is_true], self.patients[is_true]),
                "specificity": estimate_proportion(
                    ~is_predicted[~is_true], self.patients[~is_true]
                ),
                "auc": estimate_auc(is_true, self.probabilities[:, index], self.patients),
            }
        return class_metrics
