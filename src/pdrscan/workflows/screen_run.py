"""Screening into a run directory, resuming from the results that it already holds."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pdrscan.core.result import Flag, Result
from pdrscan.referrals.outcomes import Outcome
from pdrscan.screening.discovery import discover_files
from pdrscan.screening.jobs import FinishedJob, ScreeningJob
from pdrscan.storage.result_cache import ResultCache
from pdrscan.storage.run_database import open_run_database
from pdrscan.storage.run_entry import Origin
from pdrscan.storage.run_files import list_run_files
from pdrscan.utils.executors import PoolFactory, count_usable_cores, map_with_crash_recovery
from pdrscan.utils.filesystem import PathLike, lock_directory
from pdrscan.utils.progress import ProgressReporter, disable_progress
from pdrscan.workflows.run_setup import (
    RunOptions,
    create_job_settings,
    create_pool_factory,
    create_run_record,
    start_run,
    validate_run,
)
from pdrscan.workflows.run_summaries import SummaryWriter
from pdrscan.workflows.run_view import RunView
from pdrscan.workflows.screen_job import create_crash_output, run_screening_job

MAX_REPORTED_ERRORS = 5
COMMIT_INTERVAL_SECONDS = 0.25  # The most work that a kill can lose.


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """What `screen_to_folder` did.

    Attributes:
        folder: The run directory.
        counts: The number of rows of `results.csv` with each flag.
        screened: How many of those rows this call screened. The others were stored already.
        set_aside: The number of stored results that the run no longer lists.
        seconds: The duration of the call.
        first_errors: The first five results that are flagged `error`.
        outcomes: The number of rows of `referrals.csv` with each outcome.
        warnings: Problems with patient identity, such as images that have no patient.
    """

    folder: Path
    counts: dict[Flag, int]
    screened: int
    set_aside: int
    seconds: float
    first_errors: list[Result]
    outcomes: dict[Outcome, int]
    warnings: list[str]


def screen_to_folder(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    model: PathLike | None = None,
    masks: bool = False,
    dicom: bool = False,
    manifest: PathLike | None = None,
    pattern: str | None = None,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    progress: ProgressReporter = disable_progress,
) -> RunSummary:
    """Screen files into a run directory, as `pdrscan screen` does.

    Args:
        paths: Files, and directories to search at any depth.
        out: The run directory. Results that it holds for the same content are reused.
        model: A model directory; None for the shipped model.
        masks: Whether to write a PNG mask per lesion and image.
        dicom: Whether to write a segmentation and a structured report per DICOM input.
        manifest: A CSV or xlsx table of images or patients. None uses the one that the run
            remembers, and "" uses none.
        pattern: A template that reads identity from paths, such as `{patient}/{date}/*_{eye}`.
            None uses the one that the run remembers, and "" uses none.
        device: `cpu` or `cuda`.
        workers: The number of worker processes; None for one per usable core.
        cluster: The address of a Dask scheduler that runs the jobs.
        progress: Reports the progress of screening.

    Returns:
        The counts and warnings of the finished run.

    Raises:
        PdrscanError: There is no input; the model, manifest or pattern is invalid; a file that
            the run does not own would be replaced; or another `screen` is using `out`.
    """
    start_time, directory = time.monotonic(), Path(out)
    input_paths = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    options = RunOptions(
        model=model,
        masks=masks,
        dicom=dicom,
        manifest=manifest,
        pattern=pattern,
        device=device,
        cluster=cluster,
    )
    record = create_run_record(options, input_paths)
    files = discover_files(input_paths, list_run_files)
    parsed_manifest = validate_run(directory, options, files)

    with lock_directory(directory):
        start_run(directory, record, options, parsed_manifest)
        cache = ResultCache(directory, create_job_settings(record))
        jobs = cache.plan_jobs(files)
        jobs += cache.plan_outdated_jobs({job.key for job in jobs})
        worker_count = min(workers or count_usable_cores(), len(jobs))
        _run_jobs(cache, jobs, create_pool_factory(record.settings, worker_count), progress)
        snapshot = SummaryWriter(RunView(directory)).finish_run(start_time)
    with open_run_database(directory) as database:
        unlisted_count = database.count_unlisted_entries()
    input_entries = snapshot.list_input_entries()
    job_keys = {job.key for job in jobs}
    errors = [entry.result for entry in input_entries if entry.result.flag == Flag.ERROR]
    return RunSummary(
        folder=directory,
        counts=snapshot.count_flags(),
        screened=sum(entry.key in job_keys for entry in input_entries),
        set_aside=unlisted_count,
        seconds=round(time.monotonic() - start_time, 2),
        first_errors=errors[:MAX_REPORTED_ERRORS],
        outcomes=snapshot.count_outcomes(),
        warnings=snapshot.warnings,
    )


def _run_jobs(
    cache: ResultCache,
    jobs: Sequence[ScreeningJob],
    open_pool: PoolFactory,
    progress: ProgressReporter,
) -> None:
    outputs = map_with_crash_recovery(partial(run_screening_job, cache.settings), jobs, open_pool)
    finished_jobs: list[FinishedJob] = []
    commit_time = time.monotonic()
    try:
        for job, output in progress(outputs, "Screening", len(jobs)):
            finished_jobs.append((job, output or create_crash_output(job)))
            if time.monotonic() - commit_time > COMMIT_INTERVAL_SECONDS:
                batch, finished_jobs = finished_jobs, []
                cache.store_outputs(batch, Origin.SCREEN)
                commit_time = time.monotonic()
    finally:
        if finished_jobs:
            cache.store_outputs(finished_jobs, Origin.SCREEN)
