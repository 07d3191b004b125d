"""The report of an evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pdrscan.core.labels import CATEGORIES, GRADES
from pdrscan.evaluation.grouping import ALL_SAMPLES_GROUP
from pdrscan.evaluation.results import Evaluation
from pdrscan.evaluation.scoring import EvaluatedSample
from pdrscan.evaluation.summary import (
    build_classification_results,
    collect_pdr_scores,
    exclude_wide_field,
)
from pdrscan.imaging.io.encoding import encode_jpeg
from pdrscan.reports.html import encode_data_url, write_page
from pdrscan.reports.overlays import create_thumbnail, draw_outlines, get_css_colors
from pdrscan.reports.plots import get_class_curves, plot_reliability, plot_roc
from pdrscan.screening.pipeline import InferenceOutputs

THUMBNAIL_SIZE = 448
THUMBNAIL_QUALITY = 80
MAX_THUMBNAIL_COUNT = 200  # per section, which bounds the page's size
MAX_CURVE_COUNT = 10  # the length of Matplotlib's color cycle


def render_error_thumbnail(inference: InferenceOutputs, lesions: Sequence[str]) -> bytes:
    """Return a JPEG of the field of view with the outlines of the model's `lesions`."""
    thumbnail = create_thumbnail(inference.crop, THUMBNAIL_SIZE)
    outlined = draw_outlines(thumbnail, inference.findings.masks, lesions)
    return encode_jpeg(outlined, THUMBNAIL_QUALITY)


def write_evaluation_page(
    path: Path, evaluation: Evaluation, groups: Mapping[str, Sequence[EvaluatedSample]]
) -> None:
    """Write the self-contained report.

    Args:
        path: The HTML file.
        evaluation: The metrics.
        groups: The evaluated samples of each of `evaluation.groups`.
    """
    # A group such as the only source would repeat the row of `all` in every table.
    groups = {
        name: members
        for name, members in groups.items()
        if name == ALL_SAMPLES_GROUP or len(members) < len(groups[ALL_SAMPLES_GROUP])
    }
    standard = exclude_wide_field(groups[ALL_SAMPLES_GROUP])
    false_negatives = [item for item in standard if item.is_false_negative]
    false_positives = [item for item in standard if item.is_false_positive]
    write_page(
        path,
        "evaluation.html",
        evaluation=evaluation,
        summaries={name: evaluation.groups[name] for name in groups},
        classes=CATEGORIES,
        grades=GRADES,
        false_negatives=sorted(false_negatives, key=lambda item: item.p_pdr or 0),
        false_positives=sorted(
            false_positives, key=lambda item: (item.result.flag.rank, -(item.p_pdr or 0))
        ),
        max_thumbnail_count=MAX_THUMBNAIL_COUNT,
        lesion_colors=get_css_colors(list(evaluation.groups[ALL_SAMPLES_GROUP].lesions)),
        encode_data_url=encode_data_url,
        plots=_render_plots(groups),
    )


def _render_plots(groups: Mapping[str, Sequence[EvaluatedSample]]) -> dict[str, str]:
    plots = {}
    pdr_scores = {name: collect_pdr_scores(members) for name, members in groups.items()}
    overall = pdr_scores[ALL_SAMPLES_GROUP]
    if overall.has_both_labels:
        curves = [
            (name, (scores.is_positive, scores.scores))
            for name, scores in pdr_scores.items()
            if scores.has_both_labels and not name.startswith("label_by=")
        ]
        plots["roc"] = plot_roc("PDR", dict(curves[:MAX_CURVE_COUNT]))
        plots["reliability"] = plot_reliability(overall.is_positive, overall.scores)
    classification = build_classification_results(exclude_wide_field(groups[ALL_SAMPLES_GROUP]))
    if len(set(classification.true_labels)) > 1:
        plots["classes"] = plot_roc("Each class against the rest", get_class_curves(classification))
    return plots
