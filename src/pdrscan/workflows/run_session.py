"""Adding single images to a run that other processes may have open too."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

from pdrscan.core.errors import ImageReadError, NotAnImageError, RunError
from pdrscan.core.result import Flag
from pdrscan.core.run_layout import UPLOADS_DIRECTORY
from pdrscan.screening.discovery import describe_file
from pdrscan.screening.jobs import FinishedJob, InputFile, ScreeningJob
from pdrscan.storage.entry_writer import EntryWriter
from pdrscan.storage.migration import prepare_run_database
from pdrscan.storage.result_cache import ResultCache
from pdrscan.storage.run_directory import (
    RunRecord,
    check_finished,
    edit_run,
    find_run_record,
    read_run_record,
)
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.utils.executors import PersistentPool, count_usable_cores
from pdrscan.utils.filesystem import (
    PathLike,
    is_directory_locked,
    remove_empty_parents,
    write_bytes,
)
from pdrscan.utils.hashing import compute_key
from pdrscan.utils.ownership import delete_owned_file
from pdrscan.workflows.run_setup import (
    RunOptions,
    create_job_settings,
    create_pool_factory,
    create_run_record,
    start_run,
    validate_run,
)
from pdrscan.workflows.run_summaries import SummaryWriter
from pdrscan.workflows.run_view import RunSnapshot, RunView
from pdrscan.workflows.screen_job import create_crash_output, prepare_worker, run_screening_job


class RunSession:
    """An open run, for `watch`, `receive` and the workbench. Thread-safe.

    Use `RunSession.create` or `RunSession.open`, as a context manager or with `close`.
    """

    def __init__(self, directory: Path, options: RunOptions, worker_count: int):
        self.directory = directory
        self.worker_count = worker_count
        self._options = options
        self._view = RunView(directory)
        self._summary_writer = SummaryWriter(self._view)
        self._screener: tuple[ResultCache, PersistentPool] | None = None
        self._screener_lock = threading.Lock()
        self._upload_lock = threading.Lock()
        self._path_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    @classmethod
    def open(cls, directory: PathLike, model: PathLike | None = None) -> Self:
        """Open an existing run without changing its settings.

        Args:
            directory: The run directory. A run of an older format is migrated.
            model: The model for added images, loaded on first use; None for the run's.

        Raises:
            RunError: `directory` is not a run.
        """
        prepare_run_database(Path(directory))
        model = model or read_run_record(Path(directory)).model.directory
        return cls(Path(directory), RunOptions(model=model), worker_count=1)

    @classmethod
    def create(cls, out: PathLike, options: RunOptions, workers: int | None) -> Self:
        """Create or continue a run, start the workers, and write the summary files.

        Listed images that another model screened are screened again first. The arguments are
        those of `screen_to_folder`.

        Raises:
            PdrscanError: As `screen_to_folder`, or the run's `screen` command was interrupted.
        """
        directory = Path(out)
        previous_record = find_run_record(directory)
        if previous_record and not previous_record.finished and not is_directory_locked(directory):
            check_finished(directory, read_run_record(directory))  # It may have just finished.
        record = create_run_record(
            options, previous_record.settings.paths if previous_record else []
        )
        parsed_manifest = validate_run(directory, options)
        start_run(directory, record.model_copy(update={"finished": True}), options, parsed_manifest)
        session = cls(directory, options, workers or count_usable_cores())
        try:
            session._start_workers()
            session.refresh_outputs()
        except BaseException:
            session.close()
            raise
        return session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers."""
        if self._screener:
            self._screener[1].close()

    @property
    def record(self) -> RunRecord:
        """The current content of `run.json`."""
        return read_run_record(self.directory)

    @property
    def cache(self) -> ResultCache:
        """The run's stored results, as far as they are valid for this session's model."""
        return self._get_screener()[0]

    def get_snapshot(self) -> RunSnapshot:
        """Return the run's current state: the identical object as long as nothing changes."""
        return self._view.get_snapshot()

    def refresh_outputs(self) -> None:
        """Rewrite the summary files that are out of date, unless a `screen` is unfinished."""
        self._summary_writer.refresh()

    def add_file(
        self, path: PathLike, origin: Origin = Origin.RECEIVE, name: str | None = None
    ) -> RunEntry:
        """Screen a file and list it in the run, unless it is there already.

        Args:
            path: The file.
            origin: How the file arrived.
            name: What identity and output names are derived from; by default, the file name.

        Returns:
            The stored entry, without joined identity. An unreadable file is flagged `error`.
        """
        absolute_path = os.path.abspath(path)
        directory = os.path.dirname(absolute_path)
        names = describe_file(os.path.join(directory, name or Path(path).name), directory)
        file = replace(names, image=os.fspath(path), path=absolute_path)
        with self._screener_lock:
            path_lock = self._path_locks.setdefault(absolute_path, threading.Lock())
        with path_lock:
            planned = self.cache.plan_addition(file, origin)
            if isinstance(planned, RunEntry):
                return planned
            return self.cache.store_outputs([self.run_job(planned)], origin)[0]

    def run_job(self, job: ScreeningJob) -> FinishedJob:
        """Run `job` in a worker, without storing its output."""
        cache, pool = self._get_screener()
        output = pool.run_job(partial(run_screening_job, cache.settings), job)
        return job, output or create_crash_output(job)

    def add_upload(self, content: bytes, file_name: str) -> RunEntry:
        """Store and screen an uploaded image, unless the run lists that content already.

        Args:
            content: The file's content.
            file_name: A file name without directories.

        Returns:
            The listed entry with that content.

        Raises:
            NotAnImageError: `content` is not an image. Nothing is stored.
            ImageReadError: `content` cannot be decoded. Nothing is stored.
        """
        sha256 = hashlib.sha256(content).hexdigest()
        with self._upload_lock:
            for entry in self.get_snapshot().entries.values():
                if entry.sha256 == sha256 and entry.is_decoded:
                    return entry
            key = compute_key(sha256, file_name)
            relative_path = f"{UPLOADS_DIRECTORY}/{key}/{file_name}"
            path = os.path.abspath(self.directory / relative_path)
            file = InputFile(image=file_name, path=path, name=file_name, output_name=relative_path)
            cache = self.cache  # An invalid model raises here, before anything is written.
            write_bytes(Path(path), content, durable=True)
            job, output = self.run_job(ScreeningJob(file=file, key=key))
            if output.result.width is None:
                self._delete_upload_file(relative_path, sha256)
                is_skipped = output.result.flag == Flag.SKIPPED
                error_type = NotAnImageError if is_skipped else ImageReadError
                raise error_type(output.result.reason, Path(file_name))
            return cache.store_outputs([(job, output)], Origin.UPLOAD)[0]

    def remove_upload(self, key: str) -> None:
        """Delete an uploaded image's entry and files. Its readings stay.

        Raises:
            RunError: `key` is not that of an upload.
        """
        with edit_run(self.directory) as database:
            entry = database.get_entry(key)
            if entry is None or entry.origin != Origin.UPLOAD:
                raise RunError(f"{self.directory}: has no uploaded image with the key {key}")
            database.delete_entry(key)
            EntryWriter(database).synchronize_files()
            self._delete_upload_file(f"{UPLOADS_DIRECTORY}/{key}/{entry.name}", entry.sha256)

    def _delete_upload_file(self, relative_path: str, sha256: str) -> None:
        delete_owned_file(self.directory / relative_path, sha256)
        remove_empty_parents(self.directory, relative_path)

    def _start_workers(self) -> None:
        """Load the model in the workers, and replace the results of another model."""
        cache, pool = self._get_screener()
        for _ in range(self.worker_count):
            pool.start_job(partial(prepare_worker, cache.settings))
        with ThreadPoolExecutor(self.worker_count) as executor:
            jobs = cache.plan_outdated_jobs()
            for finished_job in executor.map(self.run_job, jobs, buffersize=self.worker_count):
                cache.store_outputs([finished_job], Origin.SCREEN)

    def _get_screener(self) -> tuple[ResultCache, PersistentPool]:
        with self._screener_lock:
            if self._screener is None:
                record = create_run_record(self._options, [])
                self._screener = (
                    ResultCache(self.directory, create_job_settings(record)),
                    PersistentPool(create_pool_factory(record.settings, self.worker_count)),
                )
            return self._screener
