"""The part of libcuda that the `cuda` backend calls. Launched work waits for a synchronisation, as on a GPU."""

import ctypes
import itertools

KERNEL, COPY, HOST_FUNCTION = 0, 1, 3
HOST, DEVICE = 1, 2
SOURCE_KIND_AT, TARGET_KIND_AT, COPY_BYTES = 32, 120, 200  # in cuda.h's CUDA_MEMCPY3D
CAPTURE_INVALIDATED = 901
CONTEXT = 1


class SimulatedDriver:
    def __init__(self):
        self.live, self.contexts, self.not_replayed = {}, 0, set()
        self.reads_the_host = self.calls_the_host = self.breaks_the_capture = ()  # names of graphs
        self._handles, self._nodes, self._queue, self._captured = itertools.count(CONTEXT + 1), {}, [], None

    def enqueue(self, graph, work, waits):
        # ONNX Runtime can't wait inside a capture, and outside one it frees host memory only if it waits.
        assert waits == (self._captured is None)
        if waits:
            self.not_replayed.add(graph)
            self._queue.append(work)
            self.cuStreamSynchronize(None)
        else:
            self._captured.append((graph, work))

    def _create(self, pointer, content=None):
        assert self.contexts
        pointer._obj.value = next(self._handles)
        self.live[pointer._obj.value] = content

    def _destroy(self, handle):
        assert not self._queue
        del self.live[handle.value]

    cuGraphDestroy = cuGraphExecDestroy = cuStreamDestroy_v2 = _destroy

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal

    def cuDevicePrimaryCtxRetain(self, context, device):
        context._obj.value, self.live[CONTEXT] = CONTEXT, None

    def cuDevicePrimaryCtxRelease_v2(self, device):
        del self.live[CONTEXT]

    def cuCtxPushCurrent_v2(self, context):
        assert context.value in self.live
        self.contexts += 1

    def cuCtxPopCurrent_v2(self, context):
        self.contexts -= 1

    def cuStreamCreate(self, stream, flags):
        self._create(stream)

    def cuStreamSynchronize(self, stream):
        while self._queue:
            self._queue.pop(0)()

    def cuStreamBeginCapture_v2(self, stream, mode):
        assert self._captured is None and mode == 1  # thread-local
        self._captured = []

    def cuStreamEndCapture(self, stream, graph):
        [recorded], self._captured = self._captured, None
        return CAPTURE_INVALIDATED if recorded[0] in self.breaks_the_capture else self._create(graph, recorded)

    def cuGraphGetNodes(self, graph, nodes, count):
        name, _ = self.live[graph.value]
        last = HOST_FUNCTION if name in self.calls_the_host else KERNEL
        self._nodes = {1: (KERNEL,), 2: (COPY, HOST if name in self.reads_the_host else DEVICE), 3: (last,)}
        count._obj.value = len(self._nodes)
        if nodes is not None:
            nodes[:] = list(self._nodes)

    def cuGraphNodeGetType(self, node, kind):
        kind._obj.value = self._nodes[node.value][0]

    def cuGraphMemcpyNodeGetParams(self, node, copy):
        assert ctypes.sizeof(copy._obj) == COPY_BYTES
        for offset, kind in ((SOURCE_KIND_AT, self._nodes[node.value][1]), (TARGET_KIND_AT, DEVICE)):
            ctypes.c_int.from_buffer(copy._obj, offset).value = kind

    def cuGraphInstantiateWithFlags(self, launchable, graph, flags):
        self._create(launchable, self.live[graph.value][1])

    def cuGraphLaunch(self, launchable, stream):
        assert self.contexts
        self._queue.append(self.live[launchable.value])
