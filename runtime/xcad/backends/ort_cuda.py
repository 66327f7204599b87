"""The `cuda` backend: ONNX Runtime on a GPU, with each call replayed as a CUDA graph where that is safe."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np

from xcad import machine
from xcad.backends.ort_sessions import Reporting, Sessions, import_onnxruntime
from xcad.backends.protocol import Bytes, Call, Program
from xcad.backends.replay import ReplayStream
from xcad.bundle import Bundle, Precision
from xcad.errors import BackendError
from xcad.log import logger

INSTALL_GPU = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'

_CUDA = "CUDAExecutionProvider"
_RUNS_BEFORE_RECORDING = 2  # the first plans its memory and the second takes it, neither of which can be recorded


class CudaBackend(Sessions):
    """State stays on the device, so every step runs: reading the stop flag would cost a transfer."""

    _device = "cuda"
    concurrent = False

    def __init__(self, bundle: Bundle, precision: Precision) -> None:
        ort = import_onnxruntime()
        with _quiet():
            if hasattr(ort, "preload_dlls"):  # since 1.21; finds the CUDA libraries that pip installed
                ort.preload_dlls()
        if _CUDA not in ort.get_available_providers():
            raise BackendError(f"this ONNX Runtime has no CUDA provider: {INSTALL_GPU}", "backend_unavailable")
        if (driver := machine.nvidia_driver()) is None or machine.gpu_name() is None:
            raise BackendError("CUDA finds no usable GPU: try nvidia-smi", "backend_unavailable")
        self._stream = ReplayStream(driver)
        options = {"cudnn_conv_algo_search": "HEURISTIC", "user_compute_stream": str(self._stream.handle)}
        super().__init__(bundle, precision, 1, [(_CUDA, options)])
        self._buffers: dict[int, Any] = {}
        self._bindings: dict[Call, Any] = {}
        try:
            with _quiet():
                # Without its libraries it falls back to the CPU and raises nothing; only the session tells.
                if any(_CUDA not in self._session(graph).get_providers() for graph in bundle.graphs):
                    raise BackendError(f"ONNX Runtime can't load CUDA or cuDNN: {INSTALL_GPU}", "backend_unavailable")
        except BaseException:
            self.close()
            raise

    def allocate(self, buffer: int, size: int) -> None:
        with Reporting():
            self._buffers[buffer] = self._ort.OrtValue.ortvalue_from_numpy(np.zeros(size, np.uint8), "cuda", 0)

    def upload(self, buffer: int, content: Bytes) -> None:
        with Reporting():
            self._buffers[buffer].update_inplace(content)

    def bind(self, calls: Sequence[Call]) -> Program:
        with Reporting(), self._stream.current():
            self._bindings |= {call: self._bind(call) for call in calls if call not in self._bindings}
            for call in list(calls) * _RUNS_BEFORE_RECORDING:
                self._run(call)
            steps = {call: self._replay_of(call) or partial(self._run, call) for call in dict.fromkeys(calls)}
        program = [steps[call] for call in calls]

        def run() -> None:
            with self._stream.current():
                for step in program:
                    step()
                self._stream.synchronise()

        return run

    def _run(self, call: Call, options: Any = None) -> None:
        with Reporting():
            self._sessions[call.graph].run_with_iobinding(self._bindings[call], options)

    def _replay_of(self, call: Call) -> Program | None:
        unwaited = self._ort.RunOptions()
        unwaited.add_run_config_entry("disable_synchronize_execution_providers", "1")
        try:
            return self._stream.record(partial(self._run, call, unwaited))
        except BackendError as error:
            logger.warning("CUDA graph capture failed, so %s runs without one: %s", call.graph, str(error))
            return None
        finally:
            self._run(call)  # only a run that waits frees host memory, and any that is left aborts the process at close

    def download(self, buffer: int) -> Bytes:
        with Reporting():
            return np.array(self._buffers[buffer].numpy(), np.uint8)

    def close(self) -> None:
        self._stream.close(self._free)

    def _free(self) -> None:
        self._bindings.clear()
        self._sessions.clear()
        self._buffers.clear()

    def _address(self, buffer: int) -> int:
        return int(self._buffers[buffer].data_ptr())


def _quiet() -> redirect_stdout[io.StringIO]:
    """ONNX Runtime prints what it can't find, which would corrupt --json."""
    return redirect_stdout(io.StringIO())
