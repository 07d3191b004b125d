"""Validating a model on labelled images."""

import csv
import io
import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pdrscan.core.errors import DatasetError, PdrscanError
from pdrscan.core.labels import CATEGORIES
from pdrscan.core.result import RESULT_COLUMNS
from pdrscan.datasets.dataset import Dataset, open_dataset
from pdrscan.evaluation.grouping import group_samples
from pdrscan.evaluation.operating_points import compute_operating_points
from pdrscan.evaluation.results import Evaluation
from pdrscan.evaluation.scoring import EvaluatedSample, evaluate_samples
from pdrscan.evaluation.selection import SampleSelector
from pdrscan.evaluation.summary import collect_pdr_scores, summarize_evaluation
from pdrscan.evaluation.warnings import collect_warnings
from pdrscan.model.directory import load_screening_model
from pdrscan.model.spec import compute_model_hash
from pdrscan.model.training_hashes import read_training_hashes
from pdrscan.reports.evaluation import render_error_thumbnail, write_evaluation_page
from pdrscan.utils.filesystem import PathLike, write_json
from pdrscan.utils.ownership import check_outputs, claim_outputs
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.utils.tables import write_table

EVALUATION_FILE, PREDICTIONS_FILE, REPORT_FILE = "evaluation.json", "predictions.csv", "report.html"
OUTPUT_FILES = (EVALUATION_FILE, PREDICTIONS_FILE, REPORT_FILE)
LABEL_COLUMNS = ("pdr", "category", "grade", "gradable")  # written as `true_pdr` and so on


class DataFrame(Protocol):
    """The one method of `pandas.DataFrame` that is used."""

    def to_csv(self, *, index: bool) -> Any: ...


def evaluate(
    dataset: PathLike | DataFrame,
    out: PathLike,
    *,
    model: PathLike | None = None,
    split: str | None = None,
    group_by: str | Sequence[str] = (),
    prevalence: float | None = None,
    progress: ProgressReporter = disable_progress,
) -> Evaluation:
    """Screen labelled images, and write `report.html`, `evaluation.json` and `predictions.csv`.

    Args:
        dataset: A data set directory, a CSV or xlsx table, or a pandas DataFrame, whose image
            paths are relative to the current directory.
        out: The output directory.
        model: A model directory, or None for the default model.
        split: `train`, `val`, `test`, `all` or `unseen`. Default: the test split, or every row
            that the model has not seen if the table has no split.
        group_by: Columns of the table. Each metric is also given for each of their values.
        prevalence: The fraction of images with PDR, in (0, 1), at which predictive values and
            workload are given. Default: that of the scored images.
        progress: Reports each finished image.

    Returns:
        The content of `evaluation.json`.

    Raises:
        PdrscanError: An argument, the table or the model is invalid, no image can be read, or
            an output file exists and was not written by `evaluate`.
    """
    if prevalence is not None and not 0 < prevalence < 1:
        raise PdrscanError(f"prevalence must be between 0 and 1, as 0.02 for 2%; got {prevalence}")
    output_directory = Path(out)
    is_legacy_output = _is_version_1_output(output_directory)
    check_outputs(output_directory, "evaluate", OUTPUT_FILES, adopt=is_legacy_output)
    loaded_model, labelled_dataset = load_screening_model(model), open_labelled_dataset(dataset)
    spec = loaded_model.spec
    dataset_name = str(dataset) if isinstance(dataset, str | os.PathLike) else "in-memory table"

    selector = SampleSelector(labelled_dataset, read_training_hashes(loaded_model.directory))
    selection = selector.select_for_evaluation(split)
    groups = group_samples(selection.samples, [group_by] if isinstance(group_by, str) else group_by)
    render_thumbnail = partial(render_error_thumbnail, lesions=spec.lesions)
    evaluated = evaluate_samples(
        loaded_model, labelled_dataset, selection.samples, progress, render_thumbnail
    )
    unreadable_count = sum(item.p_pdr is None for item in evaluated)
    if unreadable_count == len(evaluated):
        first = evaluated[0]
        raise DatasetError(
            f"{dataset_name}: no image can be read, starting with {first.sample.path}. "
            f"{first.result.reason}"
        )

    pdr_scores = collect_pdr_scores(evaluated)
    is_prevalence_given = prevalence is not None
    if prevalence is None and len(pdr_scores.scores):
        prevalence = float(pdr_scores.is_positive.mean())
    evaluated_groups = {
        name: [evaluated[index] for index in indices] for name, indices in groups.items()
    }
    evaluation = Evaluation(
        dataset=dataset_name,
        split=selection.split,
        selection=selection.description,
        unreadable_count=unreadable_count,
        model_sha256=compute_model_hash(loaded_model.directory),
        thresholds=spec.thresholds.model_dump(),
        cautions=collect_warnings(evaluated, selector, spec),
        prevalence=prevalence,
        is_prevalence_given=is_prevalence_given,
        operating_points=compute_operating_points(pdr_scores, spec.thresholds.pdr, prevalence or 0),
        groups={name: summarize_evaluation(part, spec) for name, part in evaluated_groups.items()},
    )
    with claim_outputs(output_directory, "evaluate", OUTPUT_FILES, adopt=is_legacy_output):
        _write_predictions(output_directory / PREDICTIONS_FILE, evaluated)
        write_json(output_directory / EVALUATION_FILE, evaluation.as_dict())
        write_evaluation_page(output_directory / REPORT_FILE, evaluation, evaluated_groups)
    return evaluation


def open_labelled_dataset(source: PathLike | DataFrame) -> Dataset:
    """Open a directory, table file or DataFrame whose classes are those of screening.

    Raises:
        DatasetError: It is invalid, or has other classes.
    """
    if isinstance(source, str | os.PathLike):
        dataset = open_dataset(Path(source))
    else:
        dataset = open_dataset(list(csv.DictReader(io.StringIO(source.to_csv(index=False)))))
    if dataset.classes != CATEGORIES:
        raise DatasetError(
            f"{dataset.table_path}: category must be one of {', '.join(CATEGORIES)}; "
            f"got {', '.join(dataset.classes)}"
        )
    return dataset


def _is_version_1_output(directory: Path) -> bool:
    """Release 0.1.0 kept no ownership record, and also wrote a study over an evaluation."""
    try:
        document = json.loads((directory / EVALUATION_FILE).read_bytes())
    except OSError, ValueError:
        return False
    is_evaluation = isinstance(document, dict) and {"model_sha256", "groups"} <= document.keys()
    return is_evaluation and not any(
        (directory / name).exists() for name in ("study.json", "run.json")
    )


def _write_predictions(path: Path, evaluated: Sequence[EvaluatedSample]) -> None:
    rows = []
    for item in evaluated:
        sample, label_cells = item.sample, item.sample.get_label_cells()
        rows.append(
            {column: getattr(item.result, column) for column in RESULT_COLUMNS}
            | {"source": sample.source, "label_by": sample.label_by}
            | {f"true_{column}": label_cells[column] for column in LABEL_COLUMNS}
            | {"true_field": label_cells["field"], "original": sample.cells.get("original")}
        )
    write_table(path, list(rows[0]), rows)
