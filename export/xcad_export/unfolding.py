"""The INT8 encoder's first convolution, on a picture whose columns are unfolded into channels.

ONNX Runtime's direct kernel needs a multiple of four channels. With three, it unfolds the whole picture and keeps every
sum in 32 bits. That is more memory than all the other layers need, once for each image in hand.
"""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CHANNEL_MULTIPLE = 4


class _Nodes:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self.made = graph, list[onnx.NodeProto]()

    def add(self, operator: str, *inputs: str | list[int], **attributes: Any) -> str:
        """Returns its output's name. A list among the inputs becomes a constant."""
        name = f"unfolding{len(self.made)}.{operator}"
        names = [given if isinstance(given, str) else f"{name}.{place}" for place, given in enumerate(inputs)]
        for constant, given in zip(names, inputs, strict=True):
            if not isinstance(given, str):
                self._graph.initializer.append(numpy_helper.from_array(np.array(given, np.int64), constant))
        self.made.append(helper.make_node(operator, names, [name], name, **attributes))
        return name


def unfold_first_convolution(model: onnx.ModelProto) -> None:
    """Each output column gets the pixels that it reads as channels. The results stay the same to the last bit."""
    graph = model.graph
    convolution = next(node for node in graph.node if node.op_type == "Conv")
    picture, filters = (next(node for node in graph.node if name in node.output) for name in convolution.input[:2])
    weights = next(tensor for tensor in graph.initializer if tensor.name == filters.input[0])
    shapes = {
        value.name: value.type.tensor_type.shape for value in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    _, channels, height, width = (size.dim_value for size in shapes[convolution.input[0]].dim)
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in convolution.attribute}
    (top, left, bottom, _), (row_stride, stride) = given["pads"], given["strides"]
    outputs, _, kernel_height, kernel = weights.dims
    columns, unit = shapes[convolution.output[0]].dim[3].dim_value, math.lcm(stride, _CHANNEL_MULTIPLE)
    window = unit * math.ceil(kernel / unit)
    phases = window // stride
    windows = math.ceil(columns / phases)

    # The windows of every `phases`th column lie end to end, so one slice of each row holds them all.
    nodes, length = _Nodes(graph), windows * window * channels
    rows = nodes.add("Reshape", nodes.add("Transpose", picture.input[0], perm=[0, 2, 3, 1]), [height, width * channels])
    rows = nodes.add("Pad", rows, [0, left * channels, 0, 3 * window * channels], picture.input[2])
    starts = range(0, window * channels, stride * channels)
    slices = [nodes.add("Slice", rows, [start], [start + length], [1]) for start in starts]
    unfolded = nodes.add("Concat", *(nodes.add("Reshape", each, [height, windows, -1]) for each in slices), axis=2)
    unfolded = nodes.add("Reshape", unfolded, [1, height, windows * phases, -1])
    if columns % phases:
        unfolded = nodes.add("Slice", unfolded, [0], [columns], [2])
    picture.input[0] = nodes.add("Transpose", unfolded, perm=[0, 3, 1, 2])

    widened = np.pad(numpy_helper.to_array(weights), [(0, 0), (0, 0), (0, 0), (0, window - kernel)])
    folded = widened.transpose(0, 3, 1, 2).reshape(outputs, window * channels, kernel_height, 1)
    weights.CopyFrom(numpy_helper.from_array(folded, weights.name))
    del convolution.attribute[:], graph.value_info[:]
    for name, values in (("pads", [top, 0, bottom, 0]), ("strides", [row_stride, 1])):
        convolution.attribute.append(helper.make_attribute(name, values))
    place = list(graph.node).index(picture)
    for node in reversed(nodes.made):
        graph.node.insert(place, node)
