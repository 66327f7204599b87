"""The `cpu` backend: ONNX Runtime on buffers in host memory."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from xcad.backends.ort_sessions import Reporting, Sessions, import_onnxruntime
from xcad.backends.protocol import ALIGNMENT, Bytes, Call, Program
from xcad.bundle import Bundle, Precision

__all__ = ["CpuBackend", "import_onnxruntime"]


def __getattr__(name: str) -> Any:
    """Released programs look for these here. Only a GPU's start pays for their import."""
    if name not in ("CudaBackend", "INSTALL_GPU"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("xcad.backends.ort_cuda"), name)


class CpuBackend(Sessions):
    _device = "cpu"
    concurrent = True

    def __init__(self, bundle: Bundle, precision: Precision, threads: int) -> None:
        super().__init__(bundle, precision, threads, ["CPUExecutionProvider"])
        self._buffers: dict[int, Bytes] = {}

    def allocate(self, buffer: int, size: int) -> None:
        padded = np.zeros(size + ALIGNMENT, np.uint8)
        self._buffers[buffer] = padded[-padded.ctypes.data % ALIGNMENT :][:size]

    def upload(self, buffer: int, content: Bytes) -> None:
        self._buffers[buffer][:] = content

    def bind(self, calls: Sequence[Call]) -> Program:
        with Reporting():
            bound = {call: self._bind(call) for call in dict.fromkeys(calls)}
        steps = [(self._sessions[call.graph].run_with_iobinding, bound[call], self._stop_flag(call)) for call in calls]

        def run() -> None:
            with Reporting():
                for run_graph, binding, proceed in steps:
                    run_graph(binding)
                    if proceed is not None and not proceed[0]:
                        break

        return run

    def download(self, buffer: int) -> Bytes:
        return self._buffers[buffer].copy()

    def close(self) -> None:
        self._sessions.clear()
        self._buffers.clear()

    def _address(self, buffer: int) -> int:
        return int(self._buffers[buffer].ctypes.data)

    def _stop_flag(self, call: Call) -> memoryview | None:
        return None if call.stop is None else call.stop.view(self._buffers[call.stop.buffer]).data
