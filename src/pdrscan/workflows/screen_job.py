"""What a worker does for one input. It writes nothing: only the run's process does."""

import threading
import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from PIL import Image

from pdrscan.core.errors import ImageReadError, ModelError
from pdrscan.core.result import Flag
from pdrscan.core.run_layout import DICOM_DIRECTORY, MASKS_DIRECTORY
from pdrscan.imaging.io.reader import read_metadata
from pdrscan.model.directory import load_screening_model
from pdrscan.model.runtime import Model
from pdrscan.model.spec import compute_model_hash
from pdrscan.reports.overlays import encode_mask_png
from pdrscan.reports.report_images import render_report_images
from pdrscan.screening.jobs import JobOutput, JobSettings, ScreeningJob
from pdrscan.screening.pipeline import create_error_result, screen_file
from pdrscan.utils.hashing import compute_file_fingerprint, try_compute_sha256

_model_lock = threading.Lock()

# pdrscan has its own, higher limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def run_screening_job(settings: JobSettings, job: ScreeningJob) -> JobOutput:
    """Screen one file, and encode its report images, masks and DICOM results.

    Raises:
        ModelError: The worker's model is not the one that `settings` names.
    """
    model, path = load_worker_model(settings), job.file.path
    fingerprint = compute_file_fingerprint(path)
    output = screen_file(model, path)
    result, inference, lesions = output.result, output.inference, model.spec.lesions
    if result.flag == Flag.SKIPPED:
        return JobOutput(result=result, fingerprint=fingerprint)
    sha256 = try_compute_sha256(path)
    if compute_file_fingerprint(path) != fingerprint:
        return create_error_output(job, "the file changed while it was being read")
    files = {}
    if inference is not None:
        files = render_report_images(result, inference, lesions, job.key)
        for lesion in lesions if settings.masks else ():
            mask = encode_mask_png(inference.findings.masks.get(lesion), inference.crop.geometry)
            files[f"{MASKS_DIRECTORY}/{lesion}/{job.file.output_name}.png"] = mask
    if settings.dicom and output.dicom_dataset is not None:
        from pdrscan.reports.dicom import encode_results  # highdicom is slow to import.

        try:
            for kind, content in encode_results(output, lesions, settings.model_sha256).items():
                files[f"{DICOM_DIRECTORY}/{job.file.output_name}.{kind}.dcm"] = content
        except Exception as error:  # Invalid tags must not cost the image its flag.
            result = replace(result, reason=f"{result.reason} No DICOM results: {error}.")
    return JobOutput(
        result=result, metadata=output.metadata, sha256=sha256, fingerprint=fingerprint, files=files
    )


def create_error_output(job: ScreeningJob, cause: str) -> JobOutput:
    """Return the output of a job that failed because of `cause`."""
    path = job.file.path
    return JobOutput(
        result=create_error_result(path, ImageReadError(cause)),
        metadata=read_metadata(Path(path)),
        fingerprint=compute_file_fingerprint(path),
    )


def create_crash_output(job: ScreeningJob) -> JobOutput:
    """Return the output of a job that crashed its worker."""
    return create_error_output(job, "the decoder crashed or ran out of memory on this file")


def prepare_worker(settings: JobSettings) -> None:
    """Do the slow loading before the first job arrives."""
    load_worker_model(settings)
    if settings.dicom:
        import pdrscan.reports.dicom  # noqa: F401


def load_worker_model(settings: JobSettings) -> Model:
    """Return the model of `settings`, which each process loads once."""
    with _model_lock:
        return _load_model(settings.model_directory, settings.device, settings.model_sha256)


@lru_cache(1)
def _load_model(directory: str | None, device: str, expected_sha256: str) -> Model:
    model = load_screening_model(directory, device)
    if compute_model_hash(model.directory) != expected_sha256:
        raise ModelError(f"{model.directory}: the worker's model differs from the run's")
    return model
