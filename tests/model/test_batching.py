import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pdrscan.model.batching import MAX_BATCH_SIZE, DynamicBatcher


def test_batcher_returns_each_callers_row():
    batch_sizes = []

    def double_slowly(inputs):
        batch_sizes.append(len(inputs["x"]))
        time.sleep(0.005)  # the network's latency, during which requests queue up
        return inputs["x"] * 2

    batcher = DynamicBatcher(double_slowly)
    with ThreadPoolExecutor(24) as executor:
        outputs = list(executor.map(lambda n: batcher({"x": np.array([[n]])}).item(), range(100)))
    assert outputs == list(range(0, 200, 2))
    assert set(batch_sizes) == {MAX_BATCH_SIZE}
    assert len(batch_sizes) < 100
