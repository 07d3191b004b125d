"""ONNX Runtime sessions, on the CPU or on a CUDA device."""

from pathlib import Path

import numpy as np
import onnxruntime

from pdrscan.core.arrays import FloatArray
from pdrscan.core.errors import PdrscanError
from pdrscan.model.batching import DynamicBatcher, Network, NetworkInputs

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

onnxruntime.disable_telemetry_events()


def get_execution_providers(device: str) -> list[str]:
    """Return ONNX Runtime's execution providers for `device`.

    Raises:
        PdrscanError: `device` is not `cpu` or `cuda`, or its provider is not installed.
    """
    if device not in PROVIDERS:
        raise PdrscanError(f"device must be cpu or cuda, not '{device}'")
    if PROVIDERS[device] not in onnxruntime.get_available_providers():
        raise PdrscanError(
            "no GPU can be used: this ONNX Runtime has no CUDA provider. "
            "Replace the onnxruntime package with onnxruntime-gpu, or screen on the CPU"
        )
    return [PROVIDERS[device]]


def load_network(path: Path, device: str) -> Network:
    """Return a thread-safe function that runs the ONNX graph at `path` on `device`.

    Raises:
        PdrscanError: `device` cannot be used.
    """
    providers = get_execution_providers(device)
    if device == "cuda":
        onnxruntime.preload_dlls()  # finds the CUDA and cuDNN libraries that pip installed
    options = onnxruntime.SessionOptions()
    # One image per core has a higher throughput than several cores per image.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=providers)
    if PROVIDERS[device] not in session.get_providers():
        raise PdrscanError("no GPU can be used: ONNX Runtime could not start CUDA")
    session.disable_fallback()

    def run_network(inputs: NetworkInputs) -> FloatArray:
        return np.asarray(session.run(None, inputs)[0])

    return run_network if device == "cpu" else DynamicBatcher(run_network)
