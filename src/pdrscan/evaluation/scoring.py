"""Screening labelled images through the function that `screen` calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pdrscan.core.labels import ImageType
from pdrscan.core.result import Flag, Result
from pdrscan.datasets.dataset import Dataset
from pdrscan.datasets.labels import Sample
from pdrscan.datasets.masks import load_target_mask
from pdrscan.evaluation.segmentation import SegmentationResult, evaluate_segmentation
from pdrscan.model.runtime import Model
from pdrscan.model.spec import Head
from pdrscan.screening.pipeline import InferenceOutputs, screen_source
from pdrscan.utils.executors import map_in_threads
from pdrscan.utils.progress import ProgressReporter

type ThumbnailRenderer = Callable[[InferenceOutputs], bytes]


@dataclass(frozen=True, kw_only=True)
class EvaluatedSample:
    """A labelled image and its screening result.

    Attributes:
        sample: The labels. `image_type` is wide-field also if only the DICOM tags say so.
        result: The result that `screen` gives.
        p_pdr: Unrounded, and present also where `result` withholds it. None if unreadable.
        class_probabilities: Likewise; empty if the image is unreadable.
        segmentation_results: Per lesion that has a reference mask.
        thumbnail: An encoded image, only for a false negative or a false positive.
    """

    sample: Sample
    result: Result
    p_pdr: float | None = None
    class_probabilities: dict[str, float] = field(default_factory=dict)
    segmentation_results: dict[str, SegmentationResult] = field(default_factory=dict)
    thumbnail: bytes | None = None

    @property
    def is_flagged(self) -> bool:
        return self.result.flag in (Flag.URGENT, Flag.REVIEW)

    @property
    def is_cleared(self) -> bool:
        return self.result.flag == Flag.NO_PDR_FOUND

    @property
    def is_false_negative(self) -> bool:
        return self.sample.has_pdr is True and self.is_cleared

    @property
    def is_false_positive(self) -> bool:
        return self.sample.has_pdr is False and self.is_flagged


def evaluate_samples(
    model: Model,
    dataset: Dataset,
    samples: Sequence[Sample],
    progress: ProgressReporter,
    render_thumbnail: ThumbnailRenderer | None = None,
) -> list[EvaluatedSample]:
    """Screen `samples`, in order. An unreadable image gets an `error` result, as in `screen`.

    Args:
        model: A screening model.
        dataset: Holds the masks of `samples`.
        samples: The rows to screen.
        progress: Reports each finished image.
        render_thumbnail: Called for each false negative and false positive.

    Raises:
        DatasetError: A mask is unreadable or differs in size from its image.
    """

    def evaluate_sample(sample: Sample) -> EvaluatedSample:
        output = screen_source(model, sample.path, sample.image)
        if output.metadata.image_type == ImageType.WIDE_FIELD:
            sample = replace(sample, image_type=ImageType.WIDE_FIELD)
        result = replace(
            output.result,
            patient=sample.patient,
            eye=sample.eye or output.result.eye,
            outlines={},
        )
        if (inference := output.inference) is None:
            return EvaluatedSample(sample=sample, result=result)
        evaluated = EvaluatedSample(
            sample=sample,
            result=result,
            p_pdr=inference.prediction.p_pdr,
            class_probabilities=inference.prediction.head_probabilities[Head.CATEGORY],
            segmentation_results={
                lesion: evaluate_lesion(dataset, sample, lesion, inference)
                for lesion in list_reference_lesions(dataset, sample, model.spec.lesions)
            },
        )
        if render_thumbnail and (evaluated.is_false_negative or evaluated.is_false_positive):
            return replace(evaluated, thumbnail=render_thumbnail(inference))
        return evaluated

    return list(progress(map_in_threads(evaluate_sample, samples), "Scoring", len(samples)))


def list_reference_lesions(dataset: Dataset, sample: Sample, lesions: Sequence[str]) -> list[str]:
    """Return those of `lesions` that are annotated, other than by accepting a model's mask."""
    return [
        lesion
        for lesion in lesions
        if dataset.is_annotated(sample, lesion) and lesion not in sample.accepted_lesions
    ]


def evaluate_lesion(
    dataset: Dataset, sample: Sample, lesion: str, inference: InferenceOutputs
) -> SegmentationResult:
    """Compare the detected mask of `lesion` with the sample's. A missing map is all zero."""
    target_mask = load_target_mask(dataset, sample, lesion, inference.crop)
    predicted_mask = inference.findings.masks.get(lesion)
    probability_map = inference.prediction.probability_maps.get(lesion)
    return evaluate_segmentation(
        sample.patient,
        np.zeros(target_mask.shape, bool) if predicted_mask is None else predicted_mask > 0,
        target_mask,
        0.0 if probability_map is None else float(probability_map.max()),
    )
