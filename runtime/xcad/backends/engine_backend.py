"""Engines on a CUDA device: one upload, one graph launch and one download for each image."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from xcad.backends.cuda_device import CudaDevice
from xcad.backends.protocol import BackendInfo, Bytes, Call, Program
from xcad.errors import BackendError
from xcad.log import logger


class Engine(Protocol):
    def bind(self, addresses: Mapping[str, int], stream: int) -> Program:
        """A function that enqueues one run on those tensors."""

    def close(self) -> None: ...


class EngineBackend:
    """Owns the device, and whatever is put in `engines` under a graph's name."""

    concurrent = False

    def __init__(self, info: BackendInfo) -> None:
        self.info = info
        self.device = CudaDevice()
        self.engines: dict[str, Engine] = {}
        self.captured = False  # whether the last program became a CUDA graph

    def allocate(self, buffer: int, size: int) -> None:
        with self.device.current():
            self.device.allocate(buffer, size)

    def upload(self, buffer: int, content: Bytes) -> None:
        with self.device.current():
            self.device.upload(buffer, content)

    def bind(self, calls: Sequence[Call]) -> Program:
        with self.device.current():
            bound = {call: self._bind(call) for call in dict.fromkeys(calls)}

            def enqueue() -> None:
                for call in calls:
                    bound[call]()

            enqueue()  # an engine finishes setting itself up in its first run, which can't be captured
            self.device.synchronise()
            try:
                launch = self.device.capture(enqueue)
            except BackendError as error:
                logger.warning("CUDA graph capture failed, so each step is enqueued by itself: %s", str(error))
                launch = enqueue
            self.captured = launch is not enqueue

        def run() -> None:
            with self.device.current():
                launch()

        return run

    def _bind(self, call: Call) -> Program:
        slots = {**call.inputs, **call.outputs}
        addresses = {name: self.device.address(slot.buffer) + slot.offset for name, slot in slots.items()}
        return self.engines[call.graph].bind(addresses, self.device.stream)

    def download(self, buffer: int) -> Bytes:
        with self.device.current():
            return self.device.download(buffer)

    def close(self) -> None:
        self.device.close(self._free_engines)

    def _free_engines(self) -> None:
        while self.engines:
            self.engines.popitem()[1].close()
