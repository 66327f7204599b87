"""The `cpu` and `cuda` backends: ONNX Runtime sessions, bound once to fixed buffers."""

import io
import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from xcad import machine
from xcad.backends.protocol import ALIGNMENT, BackendInfo, Bytes, Call, Program
from xcad.bundle import JOINED, Bundle, Precision
from xcad.errors import BackendError, XcadError

INSTALL_GPU = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4  # errors reach us as exceptions, and the library never prints


def import_onnxruntime() -> Any:
    """The project's only way to ONNX Runtime, whose import alone would otherwise start its telemetry."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendError(f"ONNX Runtime can't be imported ({error}): pip install onnxruntime") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


class _Reporting:
    """A class, since it guards every run, and a generator would cost several times as much."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, XcadError):  # its exception types share no base class
            raise BackendError(f"ONNX Runtime failed: {error}") from error


class _Sessions:
    """What both backends share."""

    _device: str

    def __init__(self, bundle: Bundle, precision: Precision, threads: int, providers: list[Any]) -> None:
        self._ort = import_onnxruntime()
        self.info = BackendInfo(self._device, precision)
        self._bundle, self._threads, self._providers = bundle, threads, providers
        self._sessions: dict[str, Any] = {}

    def _session(self, graph: str) -> Any:
        """Opened when first asked for, since a list of calls needs only some of the graphs."""
        if graph not in self._sessions:
            options = self._ort.SessionOptions()
            options.log_severity_level = _FATAL_ONLY
            # In a small graph, more threads take longer to wake than to help, and an arena is slower than malloc.
            small = graph not in dict(self._bundle.networks)
            options.intra_op_num_threads = 1 if small else self._threads
            options.enable_cpu_mem_arena = not small or graph == JOINED  # which has enough tensors to gain by it
            options.add_session_config_entry("session.force_spinning_stop", "1")  # a pool sleeps once its run ends
            path = str(self._bundle.graph(graph, self.info.precision))
            with _Reporting():
                self._sessions[graph] = self._ort.InferenceSession(
                    path, options, self._providers, enable_fallback=False
                )
        return self._sessions[graph]

    def bind(self, calls: Sequence[Call]) -> Program:
        with _Reporting():
            bound = {call: self._bind(call) for call in dict.fromkeys(calls)}
        steps = [(self._sessions[call.graph].run_with_iobinding, bound[call], self._stop_flag(call)) for call in calls]

        def run() -> None:
            with _Reporting():
                for run_graph, binding, proceed in steps:
                    run_graph(binding)
                    if proceed is not None and not proceed[0]:
                        break

        return run

    def _bind(self, call: Call) -> Any:
        binding = self._session(call.graph).io_binding()
        for bind, slots in ((binding.bind_input, call.inputs), (binding.bind_output, call.outputs)):
            for name, slot in slots.items():
                bind(name, self._device, 0, slot.dtype.type, slot.shape, self._address(slot.buffer) + slot.offset)
        return binding

    def _address(self, buffer: int) -> int:
        raise NotImplementedError

    def _stop_flag(self, call: Call) -> memoryview | None:
        return None


class CpuBackend(_Sessions):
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

    def download(self, buffer: int) -> Bytes:
        return self._buffers[buffer].copy()

    def close(self) -> None:
        self._sessions.clear()
        self._buffers.clear()

    def _address(self, buffer: int) -> int:
        return int(self._buffers[buffer].ctypes.data)

    def _stop_flag(self, call: Call) -> memoryview | None:
        return None if call.stop is None else call.stop.view(self._buffers[call.stop.buffer]).data


class CudaBackend(_Sessions):
    """State stays on the device, so every step runs: reading the stop flag would cost a transfer."""

    _device = "cuda"
    concurrent = False

    def __init__(self, bundle: Bundle, precision: Precision) -> None:
        ort = import_onnxruntime()
        with redirect_stdout(io.StringIO()):  # it prints what it can't find, which would corrupt --json
            if hasattr(ort, "preload_dlls"):  # since 1.21; finds the CUDA libraries that pip installed
                ort.preload_dlls()
            if _CUDA not in ort.get_available_providers():
                raise BackendError(f"this ONNX Runtime has no CUDA provider: {INSTALL_GPU}", "backend_unavailable")
            if machine.gpu_name() is None:
                raise BackendError("CUDA finds no usable GPU: try nvidia-smi", "backend_unavailable")
            super().__init__(bundle, precision, 1, [(_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})])
            sessions = [self._session(graph) for graph in bundle.graphs]
        # Without its libraries it falls back to the CPU and raises nothing; only the session tells.
        if any(_CUDA not in session.get_providers() for session in sessions):
            raise BackendError(f"ONNX Runtime can't load CUDA or cuDNN: {INSTALL_GPU}", "backend_unavailable")
        self._buffers: dict[int, Any] = {}

    def allocate(self, buffer: int, size: int) -> None:
        with _Reporting():
            self._buffers[buffer] = self._ort.OrtValue.ortvalue_from_numpy(np.zeros(size, np.uint8), "cuda", 0)

    def upload(self, buffer: int, content: Bytes) -> None:
        with _Reporting():
            self._buffers[buffer].update_inplace(content)

    def download(self, buffer: int) -> Bytes:
        with _Reporting():
            return np.array(self._buffers[buffer].numpy(), np.uint8)

    def close(self) -> None:
        self._sessions.clear()
        self._buffers.clear()

    def _address(self, buffer: int) -> int:
        return int(self._buffers[buffer].data_ptr())
