import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from pdrscan.utils.executors import PersistentPool, map_with_crash_recovery, open_process_pool

EXPECTED_OUTPUTS = [0, 1, 4, None, None, 25, 36, 49]


def make_crashing_function():
    # A nested function is pickled by value, so workers need not import this module.
    def square(number):
        if number in (3, 4):
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    return square


def test_map_isolates_crashes():
    open_pool = partial(open_process_pool, 2)
    outputs = map_with_crash_recovery(make_crashing_function(), range(8), open_pool)
    assert sorted(outputs) == list(enumerate(EXPECTED_OUTPUTS))


def test_persistent_pool_isolates_crashes():
    with (
        closing(PersistentPool(partial(open_process_pool, 2))) as pool,
        ThreadPoolExecutor(3) as executor,
    ):
        outputs = list(executor.map(partial(pool.run_job, make_crashing_function()), range(8)))
    assert outputs == EXPECTED_OUTPUTS
