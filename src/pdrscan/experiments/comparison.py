"""Comparing the arms of a study, which all classify the same test images."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from pdrscan.core.arrays import FloatArray
from pdrscan.evaluation.bootstrap import Estimate, Metric
from pdrscan.evaluation.classification import ClassificationResults
from pdrscan.evaluation.intervals import estimate_bounded_metric

type Trials = Sequence[ClassificationResults]
type TrialMetric = Callable[[ClassificationResults, FloatArray], FloatArray]
COMPARISON_METRICS: dict[str, TrialMetric] = {
    "accuracy": ClassificationResults.compute_accuracy,
    "balanced_accuracy": ClassificationResults.compute_balanced_accuracy,
}


def compute_trial_metrics(trials: Trials, metric_name: str) -> list[float]:
    """Return the value of a metric in `COMPARISON_METRICS` for each trial."""
    return [
        float(COMPARISON_METRICS[metric_name](trial, np.ones((1, len(trial.true_labels))))[0])
        for trial in trials
    ]


def estimate_trial_mean(trials: Trials, metric_name: str) -> Estimate | None:
    """Return a metric's mean over `trials`, with an interval from resampling patients."""
    return estimate_bounded_metric(
        _average_over_trials(trials, COMPARISON_METRICS[metric_name]), trials[0].patients
    )


def summarize_arm(trials: Trials) -> dict[str, Any]:
    """Return an arm's entry in `study.json`."""
    summary: dict[str, Any] = {}
    for metric_name in COMPARISON_METRICS:
        values = compute_trial_metrics(trials, metric_name)
        summary[metric_name] = values
        summary[f"{metric_name}_mean"] = estimate_trial_mean(trials, metric_name)
        summary[f"{metric_name}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return summary | {
        "auc_mean": {
            name: estimate_bounded_metric(
                _average_over_trials(
                    trials, partial(ClassificationResults.compute_auc, index=index)
                ),
                trials[0].patients,
            )
            for index, name in enumerate(trials[0].classes)
        },
        "confusion": [trial.compute_confusion_matrix() for trial in trials],
        "per_class": [trial.compute_class_metrics() for trial in trials],
    }


def compare_arms(arm: Trials, baseline: Trials) -> dict[str, dict[str, Any]]:
    """Return, per metric, the paired `difference` of `arm` from `baseline`, and `t` and `p`."""
    return {
        name: {
            "difference": estimate_paired_difference(arm, baseline, name),
            **run_t_test(compute_trial_metrics(arm, name), compute_trial_metrics(baseline, name)),
        }
        for name in COMPARISON_METRICS
    }


def run_t_test(arm: Sequence[float], baseline: Sequence[float]) -> dict[str, float | None]:
    """Return Student's two-sided `t` and `p`; None for one trial or without variance."""
    if min(len(arm), len(baseline)) < 2 or np.ptp(arm) == np.ptp(baseline) == 0:
        return {"t": None, "p": None}
    summaries = [
        (np.mean(values), np.std(values, ddof=1), len(values)) for values in (arm, baseline)
    ]
    test_result = stats.ttest_ind_from_stats(*summaries[0], *summaries[1])
    return {"t": float(test_result.statistic), "p": float(test_result.pvalue)}


def estimate_paired_difference(arm: Trials, baseline: Trials, metric_name: str) -> Estimate | None:
    """Return the difference of the trial means, resampling the same patients for both arms."""
    first, second = (
        _average_over_trials(trials, COMPARISON_METRICS[metric_name]) for trials in (arm, baseline)
    )
    return estimate_bounded_metric(
        lambda weights: first(weights) - second(weights), arm[0].patients, minimum=-1
    )


def _average_over_trials(trials: Trials, metric: TrialMetric) -> Metric:
    return lambda weights: np.mean([metric(trial, weights) for trial in trials], axis=0)
