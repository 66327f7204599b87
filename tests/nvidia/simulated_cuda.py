"""A strict stand-in for a GPU, behind the interfaces of pycuda and cuda-bindings.

Work on a stream is only queued, and runs when the stream is synchronised. Whatever a real device would punish, at once
or by a wrong result later, raises Violation, which the product doesn't catch.
"""

import enum
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np

POISON = 0xFF  # as float32, NaN


class Violation(BaseException):
    pass


class Error(Exception):
    """pycuda.driver.Error"""


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901


class Pinned(np.ndarray):
    """Host memory that refuses to be touched while a copy is in flight, or once freed."""

    owner = None

    @property
    def base(self):
        return self.owner

    def __setitem__(self, key, value):
        self.owner.require_idle("written")
        super().__setitem__(key, value)

    def __getitem__(self, key):
        self.owner.require_idle("read")
        return self.view(np.ndarray)[key]

    def copy(self):
        return self[:].copy()


class SimulatedGpu:
    def __init__(self):
        self.name, self.capability = "Simulated GPU", (8, 7)
        self.counts = Counter()
        self.live = Counter()  # what has been created and not freed, by kind
        self.violations = []
        self.refuse_capture = self.out_of_memory = False
        self.capturing = None
        self._threads = threading.local()
        self._allocations, self._next_address, self._streams = {}, 2**20, {}
        self.pycuda, self.bindings = self._pycuda(), self._bindings()

    def fail(self, message):
        self.violations.append(message)  # also from destructors, where an exception goes unseen
        raise Violation(message)

    @property
    def context_stack(self):
        return self._threads.__dict__.setdefault("stack", [])

    def require_context(self, action):
        if self.context_stack[-1:] != ["primary"] or not self.live["retain"]:
            self.fail(f"{action} with no current context")

    def forbid_capture(self, action):
        if self.capturing is not None:
            self.fail(f"{action} during capture")

    def memory(self, address, size):
        start = max((start for start in self._allocations if start <= address), default=None)
        if start is None or self._allocations[start] is None:
            self.fail("a freed or unknown buffer is used")
        if address + size > start + len(self._allocations[start]):
            self.fail("wrong-sized buffer")
        return self._allocations[start][address - start :][:size]

    def enqueue(self, stream, work):
        if stream not in self._streams:
            self.fail("the default stream, or a destroyed one, is used")
        (self._streams[stream] if self.capturing is None else self.capturing).append(work)

    def _pycuda(gpu):
        class Context:
            def push(self):
                gpu.context_stack.append("primary")

            @staticmethod
            def pop():
                if not gpu.context_stack:
                    gpu.fail("pop with no current context")
                gpu.context_stack.pop()

            def detach(self):
                gpu.live["retain"] -= 1
                if gpu.context_stack[-1:] != ["primary"]:  # as in pycuda, it ends up pushed and is never popped
                    gpu.context_stack.append("primary")

        class Device:
            def __init__(self, ordinal):
                assert ordinal == 0

            def name(self):
                return gpu.name

            def compute_capability(self):
                return gpu.capability

            def retain_primary_context(self):
                gpu.live["retain"] += 1
                return Context()

        class Stream:
            def __init__(self, flags=0):
                gpu.require_context("creating a stream")
                self.handle = id(self)
                gpu._streams[self.handle] = []
                gpu.live["stream"] += 1

            def synchronize(self):
                gpu.require_context("synchronising")
                gpu.forbid_capture("synchronising")
                queue = gpu._streams[self.handle]
                while queue:
                    queue.pop(0)()

            def __del__(self):
                gpu.require_context("destroying a stream")
                del gpu._streams[self.handle]
                gpu.live["stream"] -= 1

        class Allocation:
            def __init__(self, kind):
                gpu.require_context("allocating")
                gpu.forbid_capture("allocating")
                if gpu.out_of_memory:
                    raise Error("cuMemAlloc failed: out of memory")
                self.kind, self.freed, self.in_flight = kind, False, 0
                gpu.live[kind] += 1
                gpu.counts["allocation"] += 1

            def free(self):
                gpu.require_context("freeing")
                self.require_idle("freed")
                self.freed = True
                gpu.live[self.kind] -= 1

            def require_idle(self, action):
                if self.freed:
                    gpu.fail(f"a freed buffer is {action}")
                if self.in_flight:
                    gpu.fail(f"a buffer is {action} before the stream is synchronised")

        class DeviceAllocation(Allocation):
            def __init__(self, size):
                super().__init__("device memory")
                self.address, self.size = gpu._next_address, size
                gpu._next_address += size + -size % 256 + 256
                gpu._allocations[self.address] = np.full(size, POISON, np.uint8)

            def __int__(self):
                return self.address

            def free(self):
                super().free()
                gpu._allocations[self.address] = None

        def pagelocked_empty(shape, dtype):
            array = np.full(shape, POISON, dtype).view(Pinned)
            array.owner = Allocation("pinned memory")
            return array

        def copy(kind, device, host, stream):
            gpu.require_context("copying")
            if not isinstance(host, Pinned):
                gpu.fail("a copy from or to pageable memory")
            if host.nbytes != device.size:
                gpu.fail("wrong-sized buffer")
            gpu.counts[kind] += 1
            host.owner.in_flight += 1

            def work():
                sides = gpu.memory(int(device), host.nbytes), host.view(np.ndarray)
                np.copyto(*(sides if kind == "upload" else sides[::-1]))
                host.owner.in_flight -= 1

            gpu.enqueue(stream.handle, work)

        return SimpleNamespace(
            Error=Error,
            Context=Context,
            Device=Device,
            Stream=Stream,
            init=lambda: None,
            mem_alloc=DeviceAllocation,
            pagelocked_empty=pagelocked_empty,
            memcpy_htod_async=lambda device, host, stream: copy("upload", device, host, stream),
            memcpy_dtoh_async=lambda host, device, stream: copy("download", device, host, stream),
        )

    def _bindings(gpu):
        success = CUresult.CUDA_SUCCESS

        def cuStreamBeginCapture(hStream, mode):
            gpu.require_context("capturing")
            gpu.forbid_capture("capturing")
            gpu.capturing = []
            return (success,)

        def cuStreamEndCapture(hStream):
            graph, gpu.capturing = gpu.capturing, None
            if gpu.refuse_capture:
                return CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None
            gpu.live["graph"] += 1
            return success, graph

        def cuGraphInstantiate(hGraph, flags):
            gpu.live["graph"] += 1
            return success, list(hGraph)

        def cuGraphLaunch(hGraphExec, hStream):
            gpu.require_context("launching")
            if not hGraphExec:
                gpu.fail("a destroyed graph is launched")
            gpu.counts["launch"] += 1
            for work in hGraphExec:
                gpu.enqueue(hStream, work)
            return (success,)

        def cuGraphDestroy(hGraph):
            gpu.require_context("destroying a graph")
            hGraph.clear()
            gpu.live["graph"] -= 1
            return (success,)

        def cuGraphExecDestroy(hGraphExec):
            return cuGraphDestroy(hGraphExec)

        functions = (
            cuStreamBeginCapture,
            cuStreamEndCapture,
            cuGraphInstantiate,
            cuGraphLaunch,
            cuGraphDestroy,
            cuGraphExecDestroy,
        )
        return SimpleNamespace(
            CUstream=int,
            CUstreamCaptureMode=SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=1),
            **{function.__name__: function for function in functions},
        )
