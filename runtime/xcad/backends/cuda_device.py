"""The GPU through pycuda: its primary context, one stream, buffers, and CUDA graphs."""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from xcad.backends.protocol import Bytes
from xcad.errors import BackendError

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: never waits for the host program's work on the default stream


def import_for_gpu(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        message = f"{module} can't be imported ({error}): pip install {package}, as in docs/nvidia.md"
        raise BackendError(message, "backend_unavailable") from error


class CudaDevice:
    """The first visible GPU. Everything but `current` and `close` must be called inside `current`."""

    def __init__(self) -> None:
        self._cuda = import_for_gpu("pycuda.driver", "pycuda")
        try:
            self._cuda.init()
            device = self._cuda.Device(0)
            self.name: str = device.name()
            self.capability: tuple[int, int] = device.compute_capability()
            self._context = device.retain_primary_context()  # a context of our own would break the host's CUDA code
        except self._cuda.Error as error:
            raise BackendError(f"CUDA finds no usable GPU ({error}): try nvidia-smi", "backend_unavailable") from error
        self._buffers: dict[int, tuple[Any, Any]] = {}  # device memory, and its pinned twin on the host
        self._graphs: list[Any] = []
        self._stream: Any = None
        try:
            with self.current():
                self._stream = self._cuda.Stream(_NON_BLOCKING)
        except BackendError:
            self._release_context()
            raise

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current on this thread, and put back whatever was."""
        try:
            self._context.push()
            try:
                yield
            finally:
                self._cuda.Context.pop()
        except self._cuda.Error as error:
            raise BackendError(f"CUDA failed: {error}") from error

    @property
    def stream(self) -> int:
        return int(self._stream.handle)

    def allocate(self, buffer: int, size: int) -> None:
        self._buffers[buffer] = self._cuda.mem_alloc(size), self._cuda.pagelocked_empty(size, np.uint8)

    def address(self, buffer: int) -> int:
        return int(self._buffers[buffer][0])

    def upload(self, buffer: int, content: Bytes) -> None:
        memory, pinned = self._buffers[buffer]
        pinned[:] = content
        self._cuda.memcpy_htod_async(memory, pinned, self._stream)

    def download(self, buffer: int) -> Bytes:
        memory, pinned = self._buffers[buffer]
        self._cuda.memcpy_dtoh_async(pinned, memory, self._stream)
        self.synchronise()
        content: Bytes = pinned.copy()
        return content

    def synchronise(self) -> None:
        self._stream.synchronize()

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` puts on the stream, and return a function that launches it all at once."""
        driver = self._driver = import_for_gpu("cuda.bindings.driver", "cuda-bindings")  # pycuda has no graph API
        stream = driver.CUstream(self.stream)
        # Thread-local, so that the host's other threads may go on allocating and synchronising.
        _checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        graph = None
        try:
            try:
                enqueue()
            finally:  # a stream left capturing is of no more use
                graph = _checked(driver.cuStreamEndCapture(stream))
            launchable = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            if graph is not None:
                driver.cuGraphDestroy(graph)
        self._graphs.append(launchable)
        return lambda: _checked(driver.cuGraphLaunch(launchable, stream))

    def close(self, free_engines: Callable[[], None]) -> None:
        """`free_engines` runs after the graphs that use the engines are gone, and before their buffers are."""
        if self._stream is None:
            return
        with self.current():
            with suppress(self._cuda.Error):  # after a fault on the device, the memory must still be freed
                self.synchronise()
            while self._graphs:
                self._driver.cuGraphExecDestroy(self._graphs.pop())
            free_engines()
            while self._buffers:
                memory, pinned = self._buffers.popitem()[1]
                memory.free()
                pinned.base.free()
            self._stream = None
        self._release_context()

    def _release_context(self) -> None:
        """pycuda's `detach` leaves a primary context pushed on the calling thread, so a throwaway thread calls it."""

        def release() -> None:
            self._context.push()
            self._context.detach()

        thread = threading.Thread(target=release)
        with suppress(RuntimeError):  # no thread starts while Python exits, and then the driver releases it
            thread.start()
            thread.join()


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if int(status) != 0:
        raise BackendError(f"CUDA failed: {status.name}")
    return values[0] if values else None
