"""Late fusion: the classifier's log-odds and the peaks of the maps decide together."""

from collections.abc import Mapping
from enum import StrEnum

import cv2
import numpy as np

from pdrscan.core.arrays import BoolArray, FloatArray, MaskImage, ProbabilityMap
from pdrscan.core.labels import GRADES, IS_PDR, REFERABLE_GRADES
from pdrscan.model.spec import Fusion, Head

PEAK_CELL_COUNT = 8
MIN_CELL_PROBABILITY = 1e-4


class LogOdds(StrEnum):
    """The classifier's features. Every other feature is named after a map."""

    PDR = "pdr_log_odds"
    REFERABLE = "referable_log_odds"
    SEVERE = "severe_log_odds"  # grade 3 or 4


LOG_ODDS_CLASSES: dict[LogOdds, tuple[Head, BoolArray]] = {
    LogOdds.PDR: (Head.CATEGORY, np.array(IS_PDR)),
    LogOdds.REFERABLE: (Head.GRADE, np.isin(GRADES, REFERABLE_GRADES)),
    LogOdds.SEVERE: (Head.GRADE, np.isin(GRADES, GRADES[3:])),
}


def compute_map_scores(maps: Mapping[str, ProbabilityMap], fov_mask: MaskImage) -> dict[str, float]:
    """Return the mean log-odds of each map's `PEAK_CELL_COUNT` highest cells in `fov_mask`."""
    stacked = np.stack(list(maps.values()))
    coarse_mask = cv2.resize(fov_mask, stacked.shape[1:], interpolation=cv2.INTER_NEAREST)
    cells = (stacked * (coarse_mask > 0)).reshape(len(maps), -1)
    peaks = np.partition(cells, -PEAK_CELL_COUNT)[:, -PEAK_CELL_COUNT:].astype(np.float64)
    peaks = peaks.clip(MIN_CELL_PROBABILITY, 1 - MIN_CELL_PROBABILITY)
    return dict(zip(maps, np.log(peaks / (1 - peaks)).mean(axis=1).tolist(), strict=True))


def compute_log_odds(head_logits: Mapping[str, FloatArray]) -> dict[str, float]:
    """Return each `LogOdds` whose head is in `head_logits`, which are a screening model's."""
    return {
        name: float(np.logaddexp.reduce(logits[is_in]) - np.logaddexp.reduce(logits[~is_in]))
        for name, (head, is_in) in LOG_ODDS_CLASSES.items()
        if (logits := head_logits.get(head)) is not None
    }


def fuse_logits(
    head_logits: Mapping[str, FloatArray],
    map_scores: Mapping[str, float],
    fusions: Mapping[str, Fusion],
) -> dict[str, FloatArray]:
    """Return `head_logits`, shifted so that each `LogOdds` in `fusions` has its fused value."""
    fused_logits = dict(head_logits)
    log_odds = compute_log_odds(head_logits) if fusions else {}
    for name, fusion in fusions.items():
        features = {**fusion.imputed_scores, **map_scores, **log_odds}
        fused = fusion.bias + sum(weight * features[key] for key, weight in fusion.weights.items())
        head, is_in = LOG_ODDS_CLASSES[LogOdds(name)]
        fused_logits[head] = head_logits[head] + is_in * (fused - features[name])
    return fused_logits
