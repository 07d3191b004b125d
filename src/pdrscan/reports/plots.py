"""Plots, as SVG data URLs for embedding in a page."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdrscan.core.arrays import BoolArray, FloatArray
from pdrscan.evaluation import metrics
from pdrscan.evaluation.classification import ClassificationResults
from pdrscan.reports.html import encode_data_url

type Curves = Mapping[str, tuple[BoolArray, FloatArray]]  # name -> (is_positive, scores)


def get_class_curves(results: ClassificationResults) -> Curves:
    """Return the one-versus-rest labels and scores of each class."""
    return {
        name: (results.true_labels == index, results.probabilities[:, index])
        for index, name in enumerate(results.classes)
    }


def plot_roc(title: str, curves: Curves) -> str:
    """Plot the ROC curve of each element of `curves` that has positives and negatives."""
    figure, axes = _create_unit_axes(title, "1 - specificity", "Sensitivity")
    for name, (is_positive, scores) in curves.items():
        if is_positive.any() and not is_positive.all():
            auc = metrics.compute_auc(is_positive, scores, np.ones((1, len(scores))))[0]
            label = f"{name}: {auc:.3f} ({is_positive.sum()} of {len(scores)})"
            false_positive_rates, true_positive_rates = metrics.compute_roc_curve(
                is_positive, scores
            )
            axes.plot(
                false_positive_rates,
                true_positive_rates,
                label=label.replace("$", r"\$"),  # Matplotlib parses $...$ as mathtext.
                linewidth=1.5,
            )
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", fontsize=8, title="AUC (positives)", title_fontsize=8)
    return _encode_figure(figure)


def plot_reliability(is_positive: BoolArray, probabilities: FloatArray) -> str:
    """Plot the observed fraction of positives against the mean probability, per bin."""
    figure, axes = _create_unit_axes(
        "Reliability of p_pdr, with n per bin", "Mean p_pdr", "Fraction with PDR"
    )
    bin_indices = metrics.assign_calibration_bins(probabilities)
    occupied_bins, image_counts = np.unique(bin_indices, return_counts=True)
    points = [
        (probabilities[bin_indices == index].mean(), is_positive[bin_indices == index].mean())
        for index in occupied_bins
    ]
    axes.plot(*np.reshape(points, (-1, 2)).T, "o-", clip_on=False)
    for point, count in zip(points, image_counts, strict=True):
        axes.annotate(str(count), point, xytext=(5, -9), textcoords="offset points", fontsize=8)
    return _encode_figure(figure)


def plot_trials(title: str, arms: Mapping[str, Sequence[float]]) -> str:
    """Plot each arm's per-trial values, with their mean and standard deviation."""
    figure = Figure(figsize=(1.6 + 1.1 * len(arms), 3.6), layout="constrained")
    axes = figure.subplots()
    for position, values in enumerate(arms.values()):
        deviation = np.std(values, ddof=1) if len(values) > 1 else None
        axes.bar(position, np.mean(values), 0.6, yerr=deviation, capsize=4, color="#c9d8ea")
        offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        axes.plot(position + offsets, values, "o", color="#1f4e85")
    axes.set_xticks(range(len(arms)), list(arms))
    axes.set(title=f"{title}: trials, mean and SD", ylim=(0, 1.02))
    axes.title.set_fontsize(10)
    return _encode_figure(figure)


def _create_unit_axes(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.8, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.set_title(title, fontsize=10)
    return figure, axes


def _encode_figure(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return encode_data_url(buffer.getvalue(), "image/svg+xml")
