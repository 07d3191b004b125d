"""Results as DICOM objects in the source image's study: a structured report and a segmentation."""

import io
import logging
from collections.abc import Sequence

from pydicom import Dataset

from pdrscan.reports.dicom.segmentation import build_segmentation
from pdrscan.reports.dicom.source_image import SourceImage
from pdrscan.reports.dicom.structured_report import build_structured_report
from pdrscan.screening.pipeline import ScreeningOutput

logging.getLogger("highdicom").setLevel(logging.ERROR)


def encode_results(
    output: ScreeningOutput, lesions: Sequence[str], model_hash: str
) -> dict[str, bytes]:
    """Encode the result of a DICOM input as DICOM files.

    Args:
        output: A screened input that has a `dicom_dataset`.
        lesions: The model's lesions, one segment each.
        model_hash: Identifies the model in the objects.

    Returns:
        File contents by kind: always `sr`; `seg` only if the image is gradable or has an outline,
        because an empty segmentation would state that there is no lesion.

    Raises:
        ImageReadError: The input lacks a UID that the objects must reference.
    """
    source = SourceImage(output, model_hash)
    datasets = {"sr": build_structured_report(source, output.result)}
    if output.inference and (output.result.gradable == "yes" or output.result.outlines):
        datasets["seg"] = build_segmentation(source, output.inference, lesions)
    return {kind: _encode_dataset(dataset) for kind, dataset in datasets.items()}


def _encode_dataset(dataset: Dataset) -> bytes:
    stream = io.BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()
