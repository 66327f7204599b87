"""A backend's decoders, each lent to one call at a time, and the backend's end."""

import ctypes
import os
import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import cv2

from xcad.backends.onnx_runtime import CpuBackend
from xcad.backends.protocol import Backend
from xcad.bundle import Bundle
from xcad.decoding import Decoder, Floats, Outputs
from xcad.errors import BackendError, BundleError
from xcad.preprocessing import Pixels

_CLOSED = "this Diagnoser is closed"
_FORKED = "this Diagnoser was in use or on a GPU when the process forked: make a new one, or start processes by spawn"

_Decoders = queue.SimpleQueue[Decoder | None]  # None once closed


class Lanes:
    """Owns the backend."""

    def __init__(self, bundle: Bundle, backend: Backend, count: int, views: int, pooled: bool = False) -> None:
        """`pooled` says that a CPU backend has threads of its own."""
        self._bundle, self._views, self._pooled, self._pool_is_lost = bundle, views, pooled, False
        self._count, self._refusal = count, _CLOSED
        self._closing, self._close_after_call = threading.Lock(), False
        self._callers: set[int] = set()  # the threads that hold a decoder, or wait for one
        self._take(bundle, backend)
        _living.add(self)

    def _take(self, bundle: Bundle, backend: Backend) -> None:
        """If this fails, the backend is closed and nothing else has changed."""
        idle, free = _Decoders(), weakref.finalize(self, backend.close)
        # A GPU's memory must be freed in order, also unasked. The CPU goes on serving the host's exit handlers.
        free.atexit = backend.info.name != "cpu"
        try:
            for _ in range(self._count):
                idle.put(decoder := Decoder(bundle, backend, self._views))
        except BaseException:
            free()
            raise
        self._backend, self._idle, self._free, self.joined = backend, idle, free, decoder.joined

    def decode(self, pixels: Pixels, on_summary: Callable[[Floats], None]) -> Outputs:
        self._callers.add(caller := threading.get_ident())
        try:
            if self._pool_is_lost:
                self._reopen_on_one_thread()
            decoder = self._idle.get()
            try:
                if decoder is None or not self._free.alive:
                    raise BackendError(self._refusal, "closed")
                return decoder(pixels, on_summary)
            finally:
                self._idle.put(decoder)
        finally:
            self._callers.discard(caller)
            if self._close_after_call:
                self.close()

    def close(self) -> None:
        if threading.get_ident() in self._callers:  # a signal's handler, which would wait for the call under it
            self._close_after_call = True
            return
        with self._closing:
            if self._count == 0:
                return
            for _ in range(self._count):
                self._idle.get()
            self._count = 0
            self._idle.put(None)
            self._free()

    def _reopen_on_one_thread(self) -> None:
        """A pool's thread that was just falling asleep at the fork holds its lock for good, and a run would hang.

        If the model's files have changed or gone, the inherited backend is all there is.
        """
        with self._closing:
            if self._pool_is_lost and self._count:
                with suppress(BundleError):
                    if (bundle := Bundle(self._bundle.folder)).sha256 == self._bundle.sha256:
                        self._take(bundle, CpuBackend(bundle, self._backend.info.precision, 1))
                        self._pooled = False
            self._pool_is_lost = False

    def _after_fork(self) -> None:
        """The child has none of the backend's threads, and freeing it would wait for them, even as Python exits."""
        self._closing = threading.Lock()
        if self._free.detach() is None:
            return
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._backend))
        self._free = weakref.finalize(self, lambda: None)
        self._free.atexit = False
        if self._idle.qsize() < self._count or self._backend.info.name != "cpu":  # its locks may be held for good
            self._count, self._refusal, self._idle = 0, _FORKED, _Decoders()
            self._idle.put(None)
        self._pool_is_lost = self._pooled
        self._callers.clear()


_living: weakref.WeakSet[Lanes] = weakref.WeakSet()


def _after_fork() -> None:
    for lanes in list(_living):
        cv2.setNumThreads(0)  # OpenCV's threads are gone too, and one may have held a lock that a resize would wait for
        lanes._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
