"""What the `cpu` and `cuda` backends share: ONNX Runtime sessions, bound once to fixed buffers."""

import os
from typing import Any

from xcad.backends.protocol import BackendInfo, Call
from xcad.bundle import JOINED, Bundle, Precision
from xcad.errors import BackendError, XcadError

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


class Reporting:
    """A class, since it guards every run, and a generator would cost several times as much."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, XcadError):  # its exception types share no base class
            raise BackendError(f"ONNX Runtime failed: {error}") from error


class Sessions:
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
            options.use_deterministic_compute = self._device == "cuda"  # or its sums differ from one run to the next
            path = str(self._bundle.graph(graph, self.info.precision))
            with Reporting():
                self._sessions[graph] = self._ort.InferenceSession(
                    path, options, self._providers, enable_fallback=False
                )
        return self._sessions[graph]

    def _bind(self, call: Call) -> Any:
        binding = self._session(call.graph).io_binding()
        for bind, slots in ((binding.bind_input, call.inputs), (binding.bind_output, call.outputs)):
            for name, slot in slots.items():
                bind(name, self._device, 0, slot.dtype.type, slot.shape, self._address(slot.buffer) + slot.offset)
        return binding

    def _address(self, buffer: int) -> int:
        raise NotImplementedError
