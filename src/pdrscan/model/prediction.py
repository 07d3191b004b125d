"""A model's output for one image, and the calibration of its logits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pdrscan.core.arrays import FloatArray, ProbabilityMap
from pdrscan.core.labels import GRADES, PDR_CATEGORIES, REFERABLE_GRADES, ImageType
from pdrscan.model.fusion import fuse_logits
from pdrscan.model.spec import Calibration, Head, ModelSpec, Thresholds

MIN_THRESHOLD = 1e-12
REFERABLE_CLASSES = ("no", "yes")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The model's output for one image.

    Attributes:
        logits: Of all heads, before fusion and calibration.
        probability_maps: Per segmenter output, over the crop. Empty if the prescreener decided.
        map_scores: The `compute_map_scores` of those maps.
        class_logits: Of the `category` head, before calibration.
        referable_logits: Of REFERABLE_CLASSES, before calibration. None without a `grade` head.
        head_probabilities: Per head and class. Those of the `category` head are calibrated.
        p_referable: Calibrated, and never below `p_pdr`.
    """

    logits: FloatArray
    probability_maps: dict[str, ProbabilityMap]
    map_scores: dict[str, float]
    class_logits: FloatArray
    referable_logits: FloatArray | None
    head_probabilities: dict[str, dict[str, float]]
    p_referable: float | None

    @property
    def p_pdr(self) -> float:
        return compute_pdr_probability(self.head_probabilities[Head.CATEGORY])

    @property
    def p_ungradable(self) -> float:
        return self.head_probabilities.get(Head.GRADABLE, {}).get("no", 0.0)

    @property
    def p_out_of_range(self) -> float:
        return 1 - self.head_probabilities.get(Head.IMAGE_TYPE, {}).get(ImageType.STANDARD, 1.0)

    def compute_threshold_ratio(self, thresholds: Thresholds) -> float:
        """Return the highest ratio of a score to its threshold. From 1, the image needs action."""
        pairs = (
            (self.p_pdr, thresholds.pdr),
            (self.p_referable or 0.0, thresholds.referable),
            (self.p_ungradable, thresholds.ungradable),
            (self.p_out_of_range, thresholds.out_of_range),
        )
        return max(score / max(threshold, MIN_THRESHOLD) for score, threshold in pairs)


def compute_pdr_probability(class_probabilities: Mapping[str, float]) -> float:
    """Return `p_pdr`: the summed probability of past and active new vessels."""
    return sum(class_probabilities.get(name, 0.0) for name in PDR_CATEGORIES)


def recalibrate_prediction(prediction: Prediction, spec: ModelSpec) -> Prediction:
    """Return what the same networks predict with the fusions and calibration of `spec`."""
    return build_prediction(
        prediction.logits, prediction.probability_maps, prediction.map_scores, spec
    )


def split_logits(logits: FloatArray, spec: ModelSpec) -> dict[str, FloatArray]:
    """Return the logits of each head of `spec`."""
    ends = np.cumsum([len(classes) for classes in spec.heads.values()])
    return dict(zip(spec.heads, np.split(logits.astype(np.float64), ends), strict=False))


def build_prediction(
    logits: FloatArray,
    probability_maps: dict[str, ProbabilityMap],
    map_scores: dict[str, float],
    spec: ModelSpec,
) -> Prediction:
    """Fuse `logits`, of shape (classes of all heads,), with `map_scores`, and calibrate them."""
    head_logits = fuse_logits(split_logits(logits, spec), map_scores, spec.fusions)
    probabilities = {head: softmax(values) for head, values in head_logits.items()}
    class_logits = head_logits[Head.CATEGORY]
    probabilities[Head.CATEGORY] = apply_calibration(class_logits, spec.classes, spec.calibration)
    head_probabilities = {
        head: dict(zip(classes, probabilities[head].tolist(), strict=True))
        for head, classes in spec.heads.items()
    }
    referable_logits = p_referable = None
    if Head.GRADE in head_logits:
        groups = np.split(head_logits[Head.GRADE], [GRADES.index(REFERABLE_GRADES[0])])
        referable_logits = np.array([np.logaddexp.reduce(group) for group in groups])
        p_pdr = compute_pdr_probability(head_probabilities[Head.CATEGORY])
        calibrated = apply_calibration(
            referable_logits, REFERABLE_CLASSES, spec.referable_calibration
        )
        p_referable = max(float(calibrated[1]), p_pdr)
    return Prediction(
        logits=logits,
        probability_maps=probability_maps,
        map_scores=map_scores,
        class_logits=class_logits,
        referable_logits=referable_logits,
        head_probabilities=head_probabilities,
        p_referable=p_referable,
    )


def apply_calibration(
    logits: FloatArray, classes: tuple[str, ...], calibration: Calibration
) -> FloatArray:
    """Return calibrated probabilities for `logits` of shape (..., len(classes))."""
    offsets = [calibration.offsets.get(name, 0.0) for name in classes]
    return softmax(logits / calibration.temperature + offsets)


def softmax(logits: FloatArray) -> FloatArray:
    """Normalize along the last axis. SciPy's version would double the start-up time."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))
