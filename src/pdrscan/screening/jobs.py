"""What a run sends to its workers, and what they return."""

from dataclasses import dataclass, field

from pdrscan.core.result import ImageMetadata, Result


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    """The settings that all jobs of a command share.

    Attributes:
        model_directory: None for the default model, wherever the worker has it installed.
        cache_key: Identifies the model and the pdrscan version, on which a result depends.
    """

    model_directory: str | None
    model_sha256: str
    cache_key: str
    device: str
    masks: bool
    dicom: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class InputFile:
    """One discovered file.

    Attributes:
        image: The path as the user gave it.
        path: The absolute path.
        name: The path below its input directory, with forward slashes. `--pattern` reads it.
        output_name: The name of its masks and DICOM results, which no other input shares.
    """

    image: str
    path: str
    name: str
    output_name: str


@dataclass(frozen=True, kw_only=True, slots=True)
class ScreeningJob:
    """One file to screen.

    Attributes:
        key: The key of the entry that will hold the result.
        position: The file's index among the command's inputs; None to append it to the run.
    """

    file: InputFile
    key: str
    position: int | None = None


@dataclass(frozen=True, kw_only=True)
class JobOutput:
    """What a worker returns for one job.

    Attributes:
        metadata: From the DICOM tags alone.
        sha256: Of the content that was screened; "" if the file is unreadable or not an image.
        fingerprint: `compute_file_fingerprint` of the file as it was screened.
        files: Contents by path relative to the run directory.
    """

    result: Result
    metadata: ImageMetadata = ImageMetadata()
    sha256: str = ""
    fingerprint: str = ""
    files: dict[str, bytes] = field(default_factory=dict)


type FinishedJob = tuple[ScreeningJob, JobOutput]
