"""PyTorch graphs as raw ONNX. They are traced as one and parted afterwards, since each trace has a high fixed cost."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnxscript
import torch
from torch import Tensor, nn

from xcad_export.graphs import Graph

Examples = Mapping[str, tuple[Graph, Mapping[str, Tensor]]]  # graphs of one model, with inputs to trace them with


class _SideBySide(nn.Module):
    def __init__(self, graphs: list[Graph]) -> None:
        super().__init__()
        self.model, self.graphs = graphs[0].model, graphs  # a plain list, so that each weight has one name

    def forward(self, *inputs: list[Tensor]) -> list[list[Tensor]]:
        return [graph.forward(*own) for graph, own in zip(self.graphs, inputs, strict=True)]


def trace(examples: Examples, opset: int) -> dict[str, onnx.ModelProto]:
    """Unoptimised, and with each weight named `model.` and its name in the model."""
    graphs = {name: graph for name, (graph, _) in examples.items()}
    inputs = {name: [f"{name}/{key}" for key in graph.inputs] for name, graph in graphs.items()}
    outputs = {name: [f"{name}/{key}" for key in graph.outputs] for name, graph in graphs.items()}
    program = torch.onnx.export(
        _SideBySide(list(graphs.values())).eval(),
        tuple(list(tensors.values()) for _, tensors in examples.values()),
        input_names=[key for keys in inputs.values() for key in keys],
        output_names=[key for keys in outputs.values() for key in keys],
        opset_version=opset,
        custom_translation_table={torch.ops.aten.index_select.default: _gather},
        optimize=False,
        verbose=False,
    )
    assert program is not None
    whole = onnx.utils.Extractor(program.model_proto)
    return {name: _standalone(whole.extract_model(inputs[name], outputs[name]), name) for name in graphs}


def _gather(source: Any, dim: int, index: Any) -> Any:
    """PyTorch's own translation reshapes and casts the index first, and in a step each operator counts."""
    return onnxscript.opset18.Gather(source, index, axis=dim)


def _standalone(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    model.producer_name, model.producer_version = "pytorch", torch.__version__
    graph, prefix = model.graph, f"{name}/"
    graph.name = name
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = value.name.removeprefix(prefix)
    for node in graph.node:
        for keys in (node.input, node.output):
            keys[:] = [key.removeprefix(prefix) for key in keys]
    return model
