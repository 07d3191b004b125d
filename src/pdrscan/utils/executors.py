"""Thread, process and cluster executors, with recovery from worker crashes."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import loky

from pdrscan.core.errors import PdrscanError
from pdrscan.utils.optional_dependencies import require_extra

CAPACITY_POLL_SECONDS = 5
FEEDER_TIMEOUT_SECONDS = 1
SCHEDULER_TIMEOUT_SECONDS = 15
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
HUGE_PAGES_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # speeds up inference


@dataclass(frozen=True)
class WorkerPool:
    """An executor and its properties.

    Attributes:
        get_capacity: Returns how many jobs can run at once, which changes in a cluster.
        crash_exceptions: What a future raises when its worker has crashed.
    """

    executor: Executor
    get_capacity: Callable[[], int]
    crash_exceptions: tuple[type[Exception], ...] = (BrokenExecutor,)


type PoolFactory = Callable[[], AbstractContextManager[WorkerPool]]


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[WorkerPool]:
    """Start worker processes, which isolate a crashing decoder and exit with this process."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer:
        executor = loky.ProcessPoolExecutor(
            worker_count,
            initializer=_initialize_worker,
            initargs=(reader,),
            env=SINGLE_THREAD_ENVIRONMENT | HUGE_PAGES_ENVIRONMENT,
        )
        call_queue = executor._call_queue
        try:
            yield WorkerPool(executor, lambda: worker_count)
        finally:
            executor.shutdown(kill_workers=True)
            # loky does not join the queue's thread. If that outlives the interpreter while it
            # releases a semaphore, the resource tracker warns of a leak.
            if call_queue._thread:
                call_queue._thread.join(FEEDER_TIMEOUT_SECONDS)


@contextmanager
def open_thread_pool(worker_count: int) -> Iterator[WorkerPool]:
    """Start worker threads."""
    with ThreadPoolExecutor(worker_count) as executor:
        yield WorkerPool(executor, lambda: worker_count)


@contextmanager
def open_cluster_pool(address: str) -> Iterator[WorkerPool]:
    """Connect to the Dask scheduler at `address`.

    Raises:
        PdrscanError: The scheduler does not answer, or the connection to it is lost.
    """
    with require_extra("cluster"):
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
    # The client logs a traceback for a lost connection, which is reported below.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PdrscanError(f"{address}: no Dask scheduler answers ({error})") from error
    try:
        with client:
            yield WorkerPool(
                client.get_executor(pure=False),
                lambda: max(1, sum(client.nthreads().values())),
                (KilledWorker,),
            )
    except (OSError, CancelledError, ClosedClientError) as error:
        raise PdrscanError(
            f"{address}: the connection to the Dask scheduler was lost; "
            "the same command resumes the run"
        ) from error


class PersistentPool:
    """Workers that stay alive between jobs and are replaced after a crash. Thread-safe."""

    def __init__(self, open_pool: PoolFactory):
        self._open_pool = open_pool
        self._exit_stack = ExitStack()
        self._pool: WorkerPool | None = None
        self._is_closed = False
        self._pool_lock = threading.Lock()
        self._retry_lock = threading.Lock()

    def start_job(self, function: Callable[[], object]) -> None:
        """Start the workers and submit `function`, whose outcome is ignored."""
        self._get_pool().executor.submit(function)

    def run_job[Job, Output](self, function: Callable[[Job], Output], job: Job) -> Output | None:
        """Return `function(job)`, or None if the job also crashes a worker when run alone."""
        pool = self._get_pool()
        try:
            return pool.executor.submit(function, job).result()
        except pool.crash_exceptions:
            with self._pool_lock:
                if self._is_closed:
                    raise CancelledError from None
                if self._pool is pool:
                    self._pool = None
                    self._exit_stack.close()
        with (
            self._retry_lock,
            self._open_pool() as retry_pool,
            suppress(*retry_pool.crash_exceptions),
        ):
            return retry_pool.executor.submit(function, job).result()
        return None

    def close(self) -> None:
        """Stop the workers. Jobs that are unfinished or submitted later raise an exception."""
        with self._pool_lock:
            self._is_closed = True
            self._exit_stack.close()

    def _get_pool(self) -> WorkerPool:
        with self._pool_lock:
            if self._is_closed:
                raise CancelledError
            if self._pool is None:
                self._pool = self._exit_stack.enter_context(self._open_pool())
            return self._pool


def map_with_crash_recovery[Job, Output](
    function: Callable[[Job], Output], jobs: Iterable[Job], open_pool: PoolFactory
) -> Iterator[tuple[Job, Output | None]]:
    """Yield each job with its output, in order of completion.

    The output is None for a job that crashes its worker also when it is run alone.
    """
    queued_jobs = deque(jobs)
    while queued_jobs:
        retry_jobs: deque[Job] = deque()
        yield from _run_until_worker_crash(function, queued_jobs, retry_jobs, open_pool)
        while retry_jobs:
            crashed_jobs: deque[Job] = deque()
            yield from _run_until_worker_crash(
                function, retry_jobs, crashed_jobs, open_pool, is_serial=True
            )
            yield from ((job, None) for job in crashed_jobs)


def count_usable_cores() -> int:
    """Return the CPU count, limited by CPU affinity and by a container's quota."""
    return int(loky.cpu_count())


def map_in_threads[Job, Output](
    function: Callable[[Job], Output], jobs: Iterable[Job]
) -> Iterator[Output]:
    """Yield `function(job)` in order. Decoders, OpenCV and ONNX Runtime all release the GIL."""
    worker_count = count_usable_cores()
    with ThreadPoolExecutor(worker_count) as executor:
        yield from executor.map(function, jobs, buffersize=2 * worker_count)


def _run_until_worker_crash[Job, Output](
    function: Callable[[Job], Output],
    queued_jobs: deque[Job],
    interrupted_jobs: deque[Job],
    open_pool: PoolFactory,
    *,
    is_serial: bool = False,
) -> Iterator[tuple[Job, Output]]:
    pending_jobs: dict[Future[Output], Job] = {}
    with open_pool() as pool:
        try:
            while queued_jobs or pending_jobs:
                max_pending = 1 if is_serial else 2 * pool.get_capacity()
                while queued_jobs and len(pending_jobs) < max_pending:
                    pending_jobs[pool.executor.submit(function, queued_jobs[0])] = queued_jobs[0]
                    queued_jobs.popleft()
                for future in wait(pending_jobs, CAPACITY_POLL_SECONDS, FIRST_COMPLETED).done:
                    output = future.result()
                    yield pending_jobs.pop(future), output
        except pool.crash_exceptions:
            interrupted_jobs.extend(pending_jobs.values())


def _initialize_worker(parent_pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv()  # Nothing is sent, so this blocks until the parent's end closes.
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
