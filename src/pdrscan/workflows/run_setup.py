"""What `screen`, `watch` and `receive` do before the first image: validate, then start the run."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import onnxruntime

from pdrscan.core.run_layout import SUMMARY_FILES
from pdrscan.model.batching import MAX_BATCH_SIZE
from pdrscan.model.directory import check_screening_classes, resolve_model_directory
from pdrscan.model.sessions import get_execution_providers
from pdrscan.model.spec import (
    WEIGHTS_FILE,
    compute_model_hash,
    read_spec,
    verify_model_file,
)
from pdrscan.reports.overlays import get_css_colors
from pdrscan.screening.identity import ImageSource
from pdrscan.screening.jobs import InputFile, JobSettings
from pdrscan.screening.manifest import Manifest
from pdrscan.screening.patient_metadata import IdentityResolver
from pdrscan.storage.entry_writer import EntryWriter
from pdrscan.storage.identity_store import check_remembered_manifest, replace_manifest
from pdrscan.storage.migration import prepare_run_database
from pdrscan.storage.run_directory import (
    OWNER_COMMAND,
    RunModelInfo,
    RunRecord,
    RunSettings,
    edit_run,
    find_run_record,
    lock_summaries,
    read_run_record,
    write_run_record,
)
from pdrscan.utils.executors import (
    PoolFactory,
    open_cluster_pool,
    open_process_pool,
    open_thread_pool,
)
from pdrscan.utils.filesystem import PathLike, delete_temporary_files
from pdrscan.utils.hashing import compute_key
from pdrscan.utils.ownership import check_outputs, delete_outputs


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that the screening commands share; see `screen_to_folder`."""

    model: PathLike | None = None
    masks: bool = False
    dicom: bool = False
    manifest: PathLike | None = None
    pattern: str | None = None
    device: str = "cpu"
    cluster: str | None = None


def create_run_record(options: RunOptions, paths: Sequence[PathLike]) -> RunRecord:
    """Return the initial `run.json` of a command.

    Raises:
        PdrscanError: The model is missing or damaged, or the device is unavailable.
    """
    model_path = os.path.abspath(options.model) if options.model else None
    model_directory = resolve_model_directory(model_path)
    spec = read_spec(model_directory)
    check_screening_classes(spec, model_directory)
    for name in sorted(spec.checksums.keys() - {WEIGHTS_FILE}):
        verify_model_file(model_directory, spec, name)
    if not options.cluster:
        get_execution_providers(options.device)
    return RunRecord(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version(), "onnxruntime": onnxruntime.__version__}
        | {name: version(name) for name in ("pdrscan", "numpy", "pillow")},
        model=RunModelInfo(
            directory=model_path,
            sha256=compute_model_hash(model_directory),
            thresholds=spec.thresholds.model_dump(),
        ),
        lesion_colors=get_css_colors(spec.lesions),
        settings=RunSettings(
            paths=[os.fspath(path) for path in paths],
            working_directory=os.getcwd(),
            manifest=os.path.abspath(options.manifest) if options.manifest else None,
            pattern=options.pattern or None,
            masks=options.masks,
            dicom=options.dicom,
            device=options.device,
            cluster=options.cluster,
        ),
    )


def create_job_settings(record: RunRecord) -> JobSettings:
    """Return the settings that workers need to produce the results of `record`."""
    return JobSettings(
        model_directory=record.model.directory,
        model_sha256=record.model.sha256,
        cache_key=compute_key(record.model.sha256, record.versions["pdrscan"]),
        device=record.settings.device,
        masks=record.settings.masks,
        dicom=record.settings.dicom,
    )


def create_pool_factory(settings: RunSettings, worker_count: int) -> PoolFactory:
    """Return what opens the workers for the device or cluster of `settings`."""
    if settings.cluster:
        return partial(open_cluster_pool, settings.cluster)
    if settings.device == "cuda":
        # Threads share one copy of the model on the GPU, and fill its batches.
        return partial(open_thread_pool, worker_count + MAX_BATCH_SIZE)
    return partial(open_process_pool, worker_count)


def validate_run(
    directory: Path, options: RunOptions, files: Sequence[InputFile] = ()
) -> Manifest | None:
    """Check the output directory, manifest and pattern without writing anything.

    Args:
        directory: The run directory, which need not exist.
        options: The command's options.
        files: The inputs, if known, which the manifest and the pattern must then match.

    Returns:
        The manifest that `options` names, if any.

    Raises:
        PdrscanError: A file that the run does not own would be replaced, or the manifest or the
            pattern is invalid.
    """
    previous_record = find_run_record(directory)
    is_version_1 = previous_record is not None and previous_record.format_version == 1
    check_outputs(directory, OWNER_COMMAND, SUMMARY_FILES, adopt=is_version_1)
    manifest = Manifest.from_file(Path(options.manifest)) if options.manifest else None
    resolver = IdentityResolver(manifest=manifest, pattern=options.pattern or None)
    if files and (manifest or options.pattern):
        resolver.check([ImageSource(path=file.path, relative_path=file.name) for file in files])
    return manifest


def start_run(
    directory: Path, record: RunRecord, options: RunOptions, manifest: Manifest | None
) -> RunRecord:
    """Create or migrate the run, repair what a kill left, and store the command's settings.

    Args:
        directory: The run directory.
        record: From `create_run_record`. Unless it is marked finished, the summary files are
            deleted, so that nobody acts on a partial list.
        options: A manifest or pattern of None keeps the one that the run remembers.
        manifest: From `validate_run`.

    Returns:
        `record` as stored, with the remembered settings.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with lock_summaries(directory):
        if find_run_record(directory) is None:
            write_run_record(directory, record)
    prepare_run_database(directory)
    with lock_summaries(directory), edit_run(directory) as database:
        previous_record = read_run_record(directory)
        remembered: dict[str, str | None] = {}
        if options.pattern is None:
            remembered["pattern"] = previous_record.settings.pattern
        if options.manifest is None:
            check_remembered_manifest(database)
            remembered["manifest"] = previous_record.settings.manifest
        settings = record.settings.model_copy(update=remembered)
        # A running `screen` stays unfinished when `watch` or `receive` joins it.
        is_finished = record.finished and previous_record.finished
        record = write_run_record(directory, record, settings=settings, finished=is_finished)
        if not is_finished:
            delete_outputs(directory, OWNER_COMMAND, SUMMARY_FILES)
        if options.manifest is not None:
            replace_manifest(database, manifest)
        output_directories = {os.path.dirname(path) for path in database.list_recorded_paths()}
        for name in {"", *output_directories}:
            delete_temporary_files(directory / name)
        EntryWriter(database).synchronize_files()
    return record
