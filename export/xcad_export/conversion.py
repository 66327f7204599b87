"""A PyTorch graph as ONNX that TensorRT 10.3 reads, with its weights left in the bundle's safetensors files."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnxscript.optimizer
from onnx import TensorProto, helper
from torch import Tensor

from xcad_export.graphs import Graph
from xcad_export.tracing import Examples, trace
from xcad_export.weights import Stored

OPSET, IR_VERSION = 18, 9


def convert(graph: Graph, inputs: Mapping[str, Tensor], weights: Mapping[str, Stored]) -> onnx.ModelProto:
    return convert_all({"graph": (graph, inputs)}, weights)["graph"]


def convert_all(examples: Examples, weights: Mapping[str, Stored]) -> dict[str, onnx.ModelProto]:
    return {name: _finish(model, weights) for name, model in trace(examples, OPSET).items()}


def _finish(model: onnx.ModelProto, weights: Mapping[str, Stored]) -> onnx.ModelProto:
    inputs = len(model.graph.input)
    stored = {f"model.{name}": place for name, place in weights.items()}

    # As inputs, the weights are out of the optimiser's reach: it would fold them into tensors that no file holds.
    for index, tensor in reversed(list(enumerate(model.graph.initializer))):
        if tensor.name in stored:
            model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            del model.graph.initializer[index]
    model = onnxscript.optimizer.optimize(model)
    used = {name for node in model.graph.node for name in node.input}
    for value in model.graph.input[inputs:]:
        if value.name in used:
            attach_weights(model.graph, value, stored[value.name])
    del model.graph.input[inputs:]

    del model.graph.value_info[:]
    body = model.graph
    parts: list[Any] = [model, body, *body.node, *body.input, *body.output, *body.initializer]
    for part in parts:
        del part.metadata_props[:]  # stack traces, with the exporting machine's paths
    model.ir_version = IR_VERSION
    return model


def attach_weights(graph: onnx.GraphProto, value: onnx.ValueInfoProto, place: Stored) -> None:
    tensor = TensorProto(
        name=value.name, data_type=TensorProto.FLOAT16, dims=_shape(value), data_location=TensorProto.EXTERNAL
    )
    for key, entry in zip(("location", "offset", "length"), place, strict=True):
        tensor.external_data.add(key=key, value=str(entry))
    if value.type.tensor_type.elem_type == TensorProto.FLOAT:
        tensor.name += ".fp16"
        graph.node.insert(0, helper.make_node("Cast", [tensor.name], [value.name], value.name, to=TensorProto.FLOAT))
    graph.initializer.append(tensor)


def weight_files(model: onnx.ModelProto) -> list[str]:
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def describe_tensors(model: onnx.ModelProto) -> dict[str, Any]:
    """The inputs and outputs, so that the runtime can lay out buffers without reading ONNX."""
    return {
        value.name: {
            "dtype": helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            "shape": _shape(value),
        }
        for value in (*model.graph.input, *model.graph.output)
    }


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
