"""The INT8 encoder's first convolution, in strips.

With three input channels, ONNX Runtime unfolds the whole picture and keeps every sum in 32 bits. That is more memory
than all the other layers need, once for each image in hand.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_STRIPS, _ROWS = 8, 2  # the rows' axis


def split_first_convolution(model: onnx.ModelProto) -> None:
    """The results stay the same to the last bit."""
    graph = model.graph
    convolution = next(node for node in graph.node if node.op_type == "Conv")
    dequantise = next(node for node in graph.node if node.output[0] == convolution.input[0])
    quantise = next(node for node in graph.node if convolution.output[0] in node.input)
    shapes = {
        value.name: value.type.tensor_type.shape for value in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    height, rows = (shapes[name].dim[_ROWS].dim_value for name in (convolution.input[0], convolution.output[0]))
    kernel = shapes[convolution.input[1]].dim[_ROWS].dim_value
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in convolution.attribute}
    (top, left, _, right), stride = given["pads"], given["strides"][0]

    nodes, strips = [], []
    for number, (first, last) in enumerate(itertools.pairwise([*range(0, rows, math.ceil(rows / _STRIPS)), rows])):
        start, end = first * stride - top, (last - 1) * stride - top + kernel
        bounds = {"start": max(start, 0), "end": min(end, height), "axis": _ROWS}
        limits = [
            numpy_helper.from_array(np.array([at], np.int64), f"strip{number}.{name}") for name, at in bounds.items()
        ]
        graph.initializer.extend(limits)
        pads = [max(-start, 0), left, max(end - height, 0), right]
        source = dequantise.input[0]
        steps: list[tuple[str, Sequence[str], dict[str, Any]]] = [
            ("Slice", [limit.name for limit in limits], {}),
            (dequantise.op_type, dequantise.input[1:], {}),
            (convolution.op_type, convolution.input[1:], given | {"pads": pads}),
            (quantise.op_type, quantise.input[1:], {}),
        ]
        for operator, others, attributes in steps:
            name = f"strip{number}.{operator}"
            nodes.append(helper.make_node(operator, [source, *others], [name], name, **attributes))
            source = name
        strips.append(source)
    nodes.append(helper.make_node("Concat", strips, quantise.output, "strips", axis=_ROWS))

    kept = [node for node in graph.node if node not in (dequantise, convolution)]
    place = kept.index(quantise)
    del graph.node[:]
    graph.node.extend(kept[:place] + nodes + kept[place + 1 :])
