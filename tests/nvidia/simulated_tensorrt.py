"""TensorRT's interface on the simulated GPU, computing with ONNX Runtime.

It has only the names that xcad calls, so any other fails here, and test_bindings.py holds each to the real bindings.
"""

import enum
import functools
import json
import math
from types import ModuleType

import numpy as np

from xcad.backends.onnx_runtime import import_onnxruntime

DTYPES = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(uint8)": np.uint8}


@functools.cache
def session_of(path):
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def make_tensorrt(gpu, name="tensorrt", version="10.3.0"):
    module = ModuleType(name)
    module.__version__ = version
    module._faults = faults = {}  # "parse", "build" or "load" to True; an output's name to a function that spoils it

    def exported(cls):
        setattr(module, cls.__name__, cls)
        return cls

    def report(logger, message):
        logger.log(ILogger.Severity.ERROR, message)

    class OnDevice:
        def _create(self):
            gpu.require_context(f"creating {type(self).__name__}")
            gpu.forbid_capture("allocating")
            gpu.live[type(self).__name__] += 1
            self._alive = True

        def __del__(self):
            if getattr(self, "_alive", False):
                gpu.live[type(self).__name__] -= 1
                gpu.require_context(f"destroying {type(self).__name__}")

    @exported
    class ILogger:
        Severity = enum.IntEnum("Severity", {"ERROR": 1})

    exported(enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1}))
    if name == "tensorrt_rtx":
        exported(enum.IntEnum("BuilderFlag", {"REQUIRE_USER_ALLOCATION": 29}))

    @exported
    class IBuilderConfig:
        def set_flag(self, flag):
            self._flag = flag

    @exported
    class Builder:
        def __init__(self, logger):
            gpu.require_context("building")
            self._logger = logger

        def create_network(self, flags):
            assert flags == 1 << module.NetworkDefinitionCreationFlag.STRONGLY_TYPED
            return {}

        def create_builder_config(self):
            return IBuilderConfig()

        def build_serialized_network(self, network, config):
            gpu.counts["build"] += 1
            if faults.get("build"):
                return report(self._logger, "no tactic fits")
            return memoryview(json.dumps([network["path"], module.__version__, gpu.capability]).encode())

    @exported
    class OnnxParser:
        def __init__(self, network, logger):
            self._network = network

        def parse_from_file(self, model):
            self._network["path"] = model
            return not faults.get("parse")

        @property
        def num_errors(self):
            return int(bool(faults.get("parse")))

        def get_error(self, index):
            return "unsupported node"

    @exported
    class Runtime:
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            try:
                path, built_by, built_for = json.loads(serialized_engine)
            except ValueError:
                gpu.fail("a damaged plan reached TensorRT, which trusts it")
            if faults.pop("load", False) or (built_by, tuple(built_for)) != (module.__version__, gpu.capability):
                return report(self._logger, "the plan is for another version or GPU")
            return ICudaEngine(session_of(path))

    @exported
    class ICudaEngine(OnDevice):
        def __init__(self, session):
            self._create()
            self._session = session

        def create_execution_context(self):
            return IExecutionContext(self._session)

    @exported
    class IExecutionContext(OnDevice):
        def __init__(self, session):
            self._create()
            self._session, self._addresses, self._warm = session, {}, False
            self._tensors = {tensor.name: tensor for tensor in session.get_inputs() + session.get_outputs()}

        def set_tensor_address(self, name, memory):
            if memory % 256:
                gpu.fail(f"{name} is misaligned")
            self._addresses[name] = memory
            return name in self._tensors

        def execute_async_v3(self, stream_handle):
            gpu.require_context("enqueueing")
            if unbound := self._tensors.keys() - self._addresses.keys():
                gpu.fail(f"{min(unbound)} is unbound")
            if not self._warm:
                gpu.forbid_capture("a first run's allocating")
            self._warm = True
            gpu.counts["enqueue"] += 1
            gpu.enqueue(stream_handle, functools.partial(execute, self._session, dict(self._addresses)))
            return True

    def execute(session, addresses):
        def view(tensor):
            dtype = np.dtype(DTYPES[tensor.type])
            return (
                gpu.memory(addresses[tensor.name], math.prod(tensor.shape) * dtype.itemsize)
                .view(dtype)
                .reshape(tensor.shape)
            )

        inputs, outputs = (
            {tensor.name: view(tensor) for tensor in side} for side in (session.get_inputs(), session.get_outputs())
        )
        for name, output in outputs.items():
            if any(np.shares_memory(output, other) for key, other in (inputs | outputs).items() if key != name):
                gpu.fail(f"{name} overlaps another tensor: a wrong-sized buffer")
        for (name, output), value in zip(outputs.items(), session.run(None, inputs), strict=True):
            output[...] = faults.get(name, lambda value: value)(value)

    return module
