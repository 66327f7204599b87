"""The encoder in INT8, for the CPU."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.errors import DataError
from xcad.preprocessing import Pixels
from xcad_export.calibration import Calibration
from xcad_export.conversion import IR_VERSION, OPSET
from xcad_export.rounding import round_weights
from xcad_export.unfolding import unfold_first_convolution
from xcad_training.diagnosis import PIXEL_SCALE, PIXEL_ZERO

ort = import_onnxruntime()
from onnxruntime import quantization  # noqa: E402 (only once its telemetry is off)


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Sequence[Pixels]) -> None:
        self._feeds = ({"pixels": image[None]} for image in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def quantise_encoder(source: Path, target: Path, images: Sequence[Pixels]) -> None:
    """Activations are uint8, which is what ONNX Runtime fuses. Only what follows `features` stays in float."""
    folded = _optimised(source, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC)  # BatchNorm goes into the convolutions
    scaled_pixels = next(node for node in folded.graph.node if node.op_type == "Conv").input[0]
    scaling = _ancestors(folded.graph, scaled_pixels)
    nodes = [node for name, node in _ancestors(folded.graph, "features").items() if name not in scaling]
    activations = [node.output[0] for node in nodes if node.op_type not in ("Transpose", "Reshape")]
    if any(node.op_type == "Conv" and node.input[0] not in (scaled_pixels, *activations) for node in nodes):
        raise DataError("this encoder reorders its axes between convolutions, which INT8 can't: export with --no-int8")
    calibration = Calibration(folded, [scaled_pixels, *activations], images)

    overrides = {
        scaled_pixels: [{"scale": np.array(PIXEL_SCALE, np.float32), "zero_point": np.array(PIXEL_ZERO, np.uint8)}]
    }
    for name in activations:
        low, high = calibration.range_of(name)
        overrides[name] = [{"rmin": np.array(low, np.float32), "rmax": np.array(high, np.float32)}]
    for node in nodes:
        if node.op_type == "Conv":
            overrides[node.input[1]] = _round_convolution(folded.graph, node, calibration)
    quantization.quantize_static(
        folded,
        target,
        _Images(images[:1]),  # it insists on calibrating, though every range that it uses is given
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        nodes_to_quantize=[node.name for node in nodes if node.output[0] in activations],
        extra_options={"TensorQuantOverrides": overrides},
    )
    model = onnx.load(target)
    _feed_pixels_directly(model.graph, scaled_pixels)
    unfold_first_convolution(model)
    del model.graph.value_info[:], model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", OPSET))
    model.ir_version = IR_VERSION
    onnx.save(model, target)
    if left := [op for op in fused_operators(target) if op in ("Conv", "FusedConv")]:
        raise DataError(
            f"{len(left)} of the INT8 encoder's convolutions would still run in float: export with --no-int8"
        )


def _round_convolution(graph: onnx.GraphProto, node: onnx.NodeProto, calibration: Calibration) -> list[dict[str, Any]]:
    """Put its weights on their levels, in place, and return the steps for the quantiser to use."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    stored = [constants[name] for name in node.input[1:]]
    weights, *bias = (torch.tensor(numpy_helper.to_array(tensor)) for tensor in stored)
    rounded, steps, shift = round_weights(weights.flatten(1), calibration.patches_of(node))
    for tensor, values in zip(stored, [rounded.reshape(weights.shape), *(old + shift for old in bias)], strict=True):
        tensor.CopyFrom(numpy_helper.from_array(values.numpy(), tensor.name))
    return [{"axis": 0, "scale": step.numpy(), "zero_point": np.array(0, np.int8)} for step in steps]


def fused_operators(path: Path) -> list[str]:
    """The operators that ONNX Runtime really runs for this graph, on this CPU."""
    return [node.op_type for node in _optimised(path, ort.GraphOptimizationLevel.ORT_ENABLE_ALL).graph.node]


def _optimised(path: Path, level: object) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as scratch:
        options = ort.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, 3
        options.optimized_model_filepath = str(Path(scratch) / "optimised.onnx")
        ort.InferenceSession(onnx.load(path).SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _ancestors(graph: onnx.GraphProto, tensor: str) -> dict[str, onnx.NodeProto]:
    needed, nodes = {tensor}, {}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes[node.name] = node
    return nodes


def _feed_pixels_directly(graph: onnx.GraphProto, scaled_pixels: str) -> None:
    """Scaling the image to floats and quantising those gives back the image, so skip both."""
    quantise = next(node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] == scaled_pixels)
    skipped = _ancestors(graph, quantise.output[0])
    nodes, source = [], "pixels"
    for node in reversed(skipped.values()):
        if node.op_type in ("Slice", "Transpose"):  # these only move pixels, which they can do as bytes
            node.input[0], source = source, node.output[0]
            nodes.append(node)
    nodes[-1].output[0] = quantise.output[0]
    nodes += [node for node in graph.node if node.name not in skipped]
    used = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in graph.initializer if tensor.name in used]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(constants)
