"""Dynamic batching: calls from several threads share one network run, to keep a GPU busy."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from pdrscan.core.arrays import FloatArray

type NetworkInputs = dict[str, FloatArray]
type Network = Callable[[NetworkInputs], FloatArray]
MAX_BATCH_SIZE = 16


class DynamicBatcher:
    """The next thread to get the device runs all queued requests, so none waits on a timer."""

    def __init__(self, network: Network):
        self._network = network
        self._device_lock = threading.Lock()
        self._queue: list[tuple[NetworkInputs, Future[FloatArray]]] = []

    def __call__(self, inputs: NetworkInputs) -> FloatArray:
        """Return the network's output for `inputs`, which have a batch size of 1."""
        future: Future[FloatArray] = Future()
        self._queue.append((inputs, future))
        with self._device_lock:
            while not future.done():
                self._run_next_batch()
        return future.result()

    def _run_next_batch(self) -> None:
        requests, futures = zip(*self._queue[:MAX_BATCH_SIZE], strict=True)
        del self._queue[: len(requests)]
        # ONNX Runtime replans every CUDA convolution when the batch size changes.
        padded = requests + requests[:1] * (MAX_BATCH_SIZE - len(requests))
        try:
            batch = {
                name: np.concatenate([inputs[name] for inputs in padded]) for name in padded[0]
            }
            outputs = self._network(batch)
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, output in zip(futures, outputs, strict=False):
                future.set_result(output[None])
