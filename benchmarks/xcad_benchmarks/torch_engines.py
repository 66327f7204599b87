"""Engines that run each step in PyTorch, to exercise the real context, stream, buffers and graph capture on a GPU
that has no TensorRT. They are a test: their time says nothing of TensorRT's."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xcad.backends.engine_backend import EngineBackend
from xcad.backends.protocol import BackendInfo, Program
from xcad.bundle import Bundle
from xcad.errors import BackendError
from xcad_export.graphs import Graph, split_model
from xcad_training.model import Model


class TorchEngine:
    def __init__(self, graph: Graph, tensors: Mapping[str, Any]) -> None:
        self._graph, self._tensors = graph, tensors

    def bind(self, addresses: Mapping[str, int], stream: int) -> Program:
        inputs = [self._tensor_at(addresses[name], name) for name in self._graph.inputs]
        outputs = [self._tensor_at(addresses[name], name) for name in self._graph.outputs]
        external = torch.cuda.ExternalStream(stream)  # type: ignore[no-untyped-call]

        def enqueue() -> None:
            with torch.no_grad(), torch.cuda.stream(external):
                for target, value in zip(outputs, self._graph(*inputs), strict=True):
                    target.copy_(value)

        return enqueue

    def _tensor_at(self, address: int, name: str) -> Tensor:
        shape, dtype = tuple(self._tensors[name]["shape"]), np.dtype(self._tensors[name]["dtype"])
        interface = {"data": (address, False), "shape": shape, "typestr": dtype.str, "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    def close(self) -> None:
        """PyTorch frees its own memory."""


def open_torch_engines(bundle: Bundle) -> EngineBackend:
    model = Model.from_bundle(bundle)
    graphs = split_model(model)
    for name, (_, inputs) in graphs.items():
        if any(bundle.tensors[name].get(key, {}).get("shape") != list(value.shape) for key, value in inputs.items()):
            raise BackendError(f"the test engines' {name} has other tensors: export it again", "backend_unavailable")
    backend = EngineBackend(BackendInfo("torch-test-engines", "fp32"))
    model.cuda()
    torch.cuda.synchronize()  # our stream doesn't wait for the one that copied the weights
    backend.engines |= {name: TorchEngine(graph, bundle.tensors[name]) for name, (graph, _) in graphs.items()}
    return backend
