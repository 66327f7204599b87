"""Building and running engines, by the calls that TensorRT 10.3, 11 and TensorRT for RTX have in common.

TensorRT reports failure by returning False or None, so every call's value is checked.
"""

import functools
import importlib
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xcad.backends.protocol import Program
from xcad.errors import BackendError
from xcad.log import logger

MODULES = ("tensorrt", "tensorrt_rtx")
_OLDEST = (10, 3)
_TURING = (7, 5)


class TensorRt:
    def __init__(self, module: Any) -> None:
        self._trt, self._errors = module, deque[str](maxlen=4)
        self.version = f"{module.__name__} {module.__version__}"
        self._is_rtx = module.__name__ == "tensorrt_rtx"
        if not self._is_rtx and tuple(map(int, module.__version__.split(".")[:2])) < _OLDEST:
            raise BackendError(f"{self.version} is too old: xcad needs 10.3 (JetPack 6.1) or newer")
        errors = self._errors

        class Logger(module.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(module.ILogger.Severity.ERROR):
                    errors.append(message)
                logger.debug("TensorRT: %s", message)

        self._logger = Logger()

    def require(self, value: Any, failure: str) -> Any:
        if value is None or value is False:
            reasons = " ".join("; ".join(self._errors).split()) or "it gave no reason"
            self._errors.clear()
            raise BackendError(f"{self.version} {failure}: {reasons}")
        return value

    def build(self, graph: Path, capability: tuple[int, int] | None = None) -> bytes:
        """The precision is the graph's own: version 11 has no other way to set it."""
        trt = self._trt
        builder = self.require(trt.Builder(self._logger), "can't create a builder")
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = self.require(builder.create_network(flags), "can't create a network")
        parser = trt.OnnxParser(network, self._logger)
        parsed = parser.parse_from_file(str(graph))  # by path, so that it finds the weights beside the graph
        self._errors.extend(str(parser.get_error(index)) for index in range(parser.num_errors))
        self.require(parsed, f"can't read {graph.name}")
        config = builder.create_builder_config()
        if self._is_rtx:
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its engines can't be captured
            if capability == _TURING:  # its default engines are for Ampere and newer
                config.num_compute_capabilities = 1
                self.require(config.set_compute_capability(trt.ComputeCapability.SM75, 0), "can't build for Turing")
        return bytes(self.require(builder.build_serialized_network(network, config), f"can't build {graph.name}"))

    def load(self, plan: bytes) -> "TensorRtEngine":
        runtime = self._trt.Runtime(self._logger)
        return TensorRtEngine(
            self, runtime, self.require(runtime.deserialize_cuda_engine(plan), "can't load an engine")
        )


class TensorRtEngine:
    def __init__(self, library: TensorRt, runtime: Any, engine: Any) -> None:
        self._library, self._runtime, self._engine = library, runtime, engine
        self._contexts: list[Any] = []

    def bind(self, addresses: Mapping[str, int], stream: int) -> Program:
        """Each set of addresses gets an execution context of its own, so none changes under a captured graph."""
        require, index = self._library.require, len(self._contexts)
        self._contexts.append(require(self._engine.create_execution_context(), "can't create an execution context"))
        for name, address in addresses.items():
            require(self._contexts[index].set_tensor_address(name, address), f"can't bind {name}")

        def enqueue() -> None:  # by index: a reference held here would outlive `close`
            require(self._contexts[index].execute_async_v3(stream), "can't enqueue")

        return enqueue

    def close(self) -> None:
        """Their destructors free device memory, and must run in this order."""
        self._contexts.clear()
        self._engine = None
        self._runtime = None


def import_tensorrt() -> TensorRt:
    failures = []
    for name in MODULES:
        try:
            return _wrap(importlib.import_module(name))
        except (ImportError, OSError) as error:
            failures.append(str(error))
    raise BackendError(
        f"TensorRT can't be imported ({'; '.join(failures)}): pip install tensorrt, or tensorrt-rtx. "
        "On a Jetson, create the virtual environment with --system-site-packages",
        "backend_unavailable",
    )


_wrap = functools.cache(TensorRt)  # TensorRT keeps the first logger that it is given, for good
