"""Recording what ONNX Runtime puts on a stream as CUDA graphs, through the driver alone.

Its own `enable_cuda_graph` records again on each new thread, and can fail the host's CUDA calls while it does.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from xcad.backends.protocol import Program
from xcad.errors import BackendError

_NON_BLOCKING, _THREAD_LOCAL = 1, 1
_KERNEL, _COPY, _FILL = 0, 1, 2  # CUgraphNodeType
_ON_DEVICE = 2  # CUmemorytype


class _Copy(ctypes.Structure):
    """CUDA_MEMCPY3D, of which only the two kinds of memory matter here."""

    _fields_ = (
        ("source_corner", c_size_t * 4),
        ("source", c_int),
        ("between", c_size_t * 10),
        ("target", c_int),
        ("rest", c_size_t * 9),
    )


class ReplayStream:
    """A stream on the first GPU. Everything but `current` and `close` must be called inside `current`."""

    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver, self._device, self._context, self._stream = driver, c_int(), c_void_p(), c_void_p()
        self._graphs: list[c_void_p] = []
        self._call("cuDeviceGet", byref(self._device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        with self.current():
            self._call("cuStreamCreate", byref(self._stream), _NON_BLOCKING)
        self.handle = self._stream.value

    @contextmanager
    def current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def synchronise(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def record(self, enqueue: Program) -> Program | None:
        """A function that does in one launch what `enqueue` does, or None if that would not be safe."""
        graph, launchable = c_void_p(), c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, _THREAD_LOCAL)
        try:
            try:
                enqueue()
            finally:  # a stream left capturing is of no more use
                self._call("cuStreamEndCapture", self._stream, byref(graph))
            if not all(map(self._keeps_to_device, self._nodes(graph))):
                return None
            self._call("cuGraphInstantiateWithFlags", byref(launchable), graph, c_uint64(0))
        finally:
            if graph:
                self._driver.cuGraphDestroy(graph)
        self._graphs.append(launchable)
        return lambda: self._call("cuGraphLaunch", launchable, self._stream)

    def _nodes(self, graph: c_void_p) -> list[c_void_p]:
        count = c_size_t()
        self._call("cuGraphGetNodes", graph, None, byref(count))
        nodes = (c_void_p * count.value)()
        self._call("cuGraphGetNodes", graph, nodes, byref(count))
        return [c_void_p(node) for node in nodes]

    def _keeps_to_device(self, node: c_void_p) -> bool:
        """Some operators pass their arguments in host memory, which holds something else by the time of a replay."""
        kind, copy = c_int(), _Copy()
        self._call("cuGraphNodeGetType", node, byref(kind))
        if kind.value != _COPY:
            return kind.value in (_KERNEL, _FILL)
        self._call("cuGraphMemcpyNodeGetParams", node, byref(copy))
        return bool(copy.source == copy.target == _ON_DEVICE)

    def close(self, free_users: Callable[[], None]) -> None:
        """`free_users` runs once the stream is idle, and before it is gone."""
        if not self._stream:
            return
        self._driver.cuStreamSynchronize(self._stream)  # all unchecked: after a fault, the rest must still be freed
        while self._graphs:
            self._driver.cuGraphExecDestroy(self._graphs.pop())
        free_users()
        self._driver.cuStreamDestroy_v2(self._stream)
        self._driver.cuDevicePrimaryCtxRelease_v2(self._device)
        self._stream = c_void_p()

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise BackendError(f"CUDA failed: {function} gave error {status}")
