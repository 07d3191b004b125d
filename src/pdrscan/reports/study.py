"""A study's output files: `study.json`, `predictions.csv` and the report."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import cv2

from pdrscan.core.arrays import RgbImage
from pdrscan.core.labels import CATEGORIES, SPLITS
from pdrscan.experiments.cohort import PAPER_COUNTS
from pdrscan.experiments.results import SegmentationExample, StudyResults
from pdrscan.imaging.io.encoding import encode_jpeg
from pdrscan.reports.html import encode_data_url, write_page
from pdrscan.reports.plots import get_class_curves, plot_roc, plot_trials
from pdrscan.utils.filesystem import write_json
from pdrscan.utils.tables import write_table

FORMAT_VERSION = 1
STUDY_FILE, PREDICTIONS_FILE, REPORT_FILE = "study.json", "predictions.csv", "report.html"
STUDY_FILES = (STUDY_FILE, PREDICTIONS_FILE, REPORT_FILE)
PREDICTION_COLUMNS = ("arm", "trial", "image", "patient", "source", "label", "predicted")
# As published by Alam, Zhao, Lam and Rubin, measured on 1,163 EyePACS photographs.
PAPER_RESULTS = {
    "counts": PAPER_COUNTS,
    "segmenter": {"Dice": 0.5226, "IoU": 0.4226, "NV presence accuracy": 0.95},
    "accuracy": {"baseline": (0.7997, 0.0292), "assisted": (0.8771, 0.0771)},
    "p": 0.0024,
    "auc": {
        "baseline": dict(zip(CATEGORIES, (0.98, 0.8, 0.74, 0.86), strict=True)),
        "assisted": dict(zip(CATEGORIES, (0.9, 0.95, 0.87, 0.97), strict=True)),
    },
}


def is_study_directory(directory: Path) -> bool:
    """Return whether `directory` holds the `study.json` of a finished study."""
    try:
        return "against_baseline" in json.loads((directory / STUDY_FILE).read_bytes())
    except OSError, TypeError, ValueError:
        return False


def write_study(
    directory: Path, results: StudyResults, description: dict[str, Any]
) -> dict[str, Any]:
    """Write `STUDY_FILES`.

    Args:
        directory: The output directory.
        results: The test predictions.
        description: The entries of `study.json` that describe the data and the recipe.

    Returns:
        The content of `study.json`.
    """
    classes = results.dataset.classes
    entries = {"format_version": FORMAT_VERSION} | description | results.compute_metrics()
    study: dict[str, Any] = json.loads(json.dumps(entries, default=vars))
    columns = (*PREDICTION_COLUMNS, *(f"p_{name}" for name in classes))
    write_table(directory / PREDICTIONS_FILE, columns, _iter_prediction_rows(results))
    write_page(
        directory / REPORT_FILE,
        "study.html",
        study=study,
        splits=SPLITS,
        paper=PAPER_RESULTS if classes == CATEGORIES else None,
        examples=[(example, _encode_example(example)) for example in results.segmenter.examples],
        trial_plots=[
            plot_trials(title, {arm: metrics[name] for arm, metrics in study["arms"].items()})
            for name, title in (
                ("accuracy", "Accuracy"),
                ("balanced_accuracy", "Balanced accuracy"),
            )
        ],
        roc_plots={
            arm: [
                plot_roc(f"{arm}, trial {number}", get_class_curves(trial))
                for number, trial in enumerate(trials, 1)
            ]
            for arm, trials in results.classification_results.items()
        },
    )
    write_json(directory / STUDY_FILE, study)
    return study


def _iter_prediction_rows(results: StudyResults) -> Iterator[dict[str, object]]:
    classes = results.dataset.classes
    for arm, trials in results.probabilities.items():
        for trial_number, trial in enumerate(trials, 1):
            for sample, probabilities in zip(results.test_samples, trial, strict=True):
                yield {
                    "arm": arm,
                    "trial": trial_number,
                    "image": sample.image,
                    "patient": sample.patient,
                    "source": sample.source,
                    "label": sample.category,
                    "predicted": classes[probabilities.argmax()],
                    **{
                        f"p_{name}": round(float(probability), 6)
                        for name, probability in zip(classes, probabilities, strict=True)
                    },
                }


def _encode_example(example: SegmentationExample) -> list[str]:
    """Return data URLs of the image, the mask and the probability map."""
    gray_images = (example.mask, cv2.convertScaleAbs(example.probability_map, alpha=255))
    rgb_images = [cast(RgbImage, cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)) for gray in gray_images]
    return [
        encode_data_url(encode_jpeg(image), "image/jpeg") for image in (example.image, *rgb_images)
    ]
