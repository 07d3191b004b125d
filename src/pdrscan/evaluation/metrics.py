"""Weighted metrics, vectorized over resamples.

Each function takes per-image arrays of shape (n,) and `weights` of shape (resamples, n), and
returns one value per row of `weights`, NaN where the metric is undefined. A row of ones gives the
point estimate, and a row of resampling counts gives one bootstrap replicate.
"""

import numpy as np

from pdrscan.core.arrays import BoolArray, FloatArray, IntArray, NumericArray

CALIBRATION_BIN_COUNT = 10


def compute_ratio(
    numerators: NumericArray, denominators: NumericArray, weights: FloatArray
) -> FloatArray:
    """Return the weighted sum of `numerators` divided by that of `denominators`."""
    return safe_divide(weights @ numerators.astype(float), weights @ denominators.astype(float))


def compute_mean(values: NumericArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean of `values`."""
    return compute_ratio(values, np.ones(len(values)), weights)


def compute_auc(is_positive: BoolArray, scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the area under the ROC curve (Mann-Whitney statistic; a tie counts one half)."""
    negative_indices = np.flatnonzero(~is_positive)
    negative_indices = negative_indices[np.argsort(scores[negative_indices])]
    negative_scores = scores[negative_indices]
    cumulative_weights = np.pad(weights[:, negative_indices].cumsum(axis=1), ((0, 0), (1, 0)))
    weight_below, weight_at_or_below = (
        cumulative_weights[:, negative_scores.searchsorted(scores[is_positive], side)]
        for side in ("left", "right")
    )
    positive_weights = weights[:, is_positive]
    concordant_pairs = (positive_weights * (weight_below + weight_at_or_below) / 2).sum(axis=1)
    all_pairs = positive_weights.sum(axis=1) * cumulative_weights[:, -1]
    return safe_divide(concordant_pairs, all_pairs)


def compute_roc_curve(is_positive: BoolArray, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the unweighted false-positive and true-positive rates, by descending threshold.

    Importing scikit-learn for this would take longer than all of an evaluation's statistics.
    """
    score_ranks = np.unique(-scores, return_inverse=True)[1]
    false_positive_rates, true_positive_rates = (
        np.append(0, np.bincount(score_ranks, is_member).cumsum() / is_member.sum())
        for is_member in (~is_positive, is_positive)
    )
    return false_positive_rates, true_positive_rates


def compute_balanced_accuracy(
    true_labels: IntArray, predicted_labels: IntArray, weights: FloatArray
) -> FloatArray:
    """Return the mean recall of the classes that occur in `true_labels`."""
    is_correct = true_labels == predicted_labels
    recalls = np.array(
        [
            compute_ratio(is_correct & (true_labels == label), true_labels == label, weights)
            for label in set(true_labels)
        ]
    ).reshape(-1, len(weights))
    return safe_divide(np.nansum(recalls, axis=0), np.isfinite(recalls).sum(axis=0))


def compute_kappa(
    first_labels: NumericArray, second_labels: NumericArray, weights: FloatArray
) -> FloatArray:
    """Return Cohen's kappa between two raters."""
    chance_agreement = sum(
        compute_mean(first_labels == label, weights) * compute_mean(second_labels == label, weights)
        for label in set(first_labels)
    )
    disagreement = compute_mean(first_labels != second_labels, weights)
    return 1 - safe_divide(disagreement, 1 - np.asarray(chance_agreement))


def compute_quadratic_kappa(
    true_labels: IntArray, predicted_labels: IntArray, weights: FloatArray
) -> FloatArray:
    """Return Cohen's kappa with quadratic weights, for ordinal labels."""
    chance_squared_error = (
        compute_mean(true_labels**2, weights)
        + compute_mean(predicted_labels**2, weights)
        - 2 * compute_mean(true_labels, weights) * compute_mean(predicted_labels, weights)
    )
    squared_error = compute_mean((true_labels - predicted_labels) ** 2, weights)
    return 1 - safe_divide(squared_error, chance_squared_error)


def assign_calibration_bins(probabilities: FloatArray) -> IntArray:
    """Return the index of the equal-width bin of each probability."""
    bin_indices = np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1)
    return np.asarray(bin_indices, int)


def compute_calibration_error(
    is_positive: BoolArray, probabilities: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the expected calibration error over equal-width bins."""
    one_hot_bins = np.eye(CALIBRATION_BIN_COUNT)[assign_calibration_bins(probabilities)]
    residuals = probabilities - is_positive
    bin_errors = np.abs(weights @ (one_hot_bins * residuals[:, None]))
    return safe_divide(bin_errors.sum(axis=1), weights.sum(axis=1))


def compute_confusion_matrix(
    true_labels: IntArray, predicted_labels: IntArray, class_count: int
) -> list[list[int]]:
    """Return unweighted counts, with a row per true label and a column per predicted label."""
    cell_indices = np.asarray(true_labels * class_count + predicted_labels, int)
    counts = np.bincount(cell_indices, minlength=class_count**2)
    return [row.tolist() for row in counts.reshape(class_count, class_count)]


def safe_divide(numerator: NumericArray, denominator: NumericArray) -> FloatArray:
    """Return `numerator / denominator`, NaN where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
