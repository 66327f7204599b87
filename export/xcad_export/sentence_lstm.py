"""The justifier's LSTM for graphs that are written as ONNX text, around ONNX's own LSTM operator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xcad_export.conversion import IR_VERSION, OPSET, attach_weights
from xcad_export.weights import Stored
from xcad_training.model import Model

_ONNX_GATE_ORDER = [0, 2, 1, 3]  # admit, emit, forget, candidate, as positions in LstmCell
_WEIGHTS = {"embedding": "embedding", "lower": "lower.gates", "upper": "upper.gates", "predict": "predict"}

# A layer's matrix, cut and ordered for ONNX. ONNX Runtime does what is constant as it loads the graph.
_LAYER = """
    {layer}_rows = Gather({layer}_weight, gate_order)
    {layer}_input, {layer}_recurrent = Split<axis = 2>({layer}_rows, {layer}_widths)
    {layer}_sum = Gather<axis = 1>({layer}_constant, flat_gate_order)
    {layer}_biases = Concat<axis = 1>({layer}_sum, no_bias)
"""

# From the inputs `gates` and `enabled`.
_PRELUDE = """
    lower_constant = Add(gates, lower_bias)
    upper_constant = Unsqueeze(upper_bias, zero)
    {layers}
    predict = Transpose(predict_weight)
    edge_bias = Gather(predict_bias, edge_words)
    open = Squeeze(enabled, zero)
    edge_scores = Add(open, edge_bias)
"""


def lstm_graph(
    text: str, sizes: Mapping[str, int], constants: Mapping[str, Any], model: Model, weights: Mapping[str, Stored]
) -> onnx.ModelProto:
    """`text` has places for the `prelude`, for the sizes `gates`, `hidden` and `edges`, and for its own `sizes`."""
    justifier, hidden, words = model.justifier, model.justifier.hidden, model.grammar.automaton.words
    prelude = _PRELUDE.format(layers="".join(_LAYER.format(layer=layer) for layer in ("lower", "upper")))
    body = text.format(prelude=prelude, gates=4 * hidden, hidden=hidden, edges=len(words), **sizes)
    graph = onnx.parser.parse_model(f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]> {body}')
    gate_order = np.arange(4 * hidden).reshape(4, hidden)[_ONNX_GATE_ORDER].reshape(1, -1)
    constants = {
        **constants,
        "edge_words": words,
        "gate_order": gate_order,
        "flat_gate_order": gate_order[0],
        "lower_widths": [justifier.embedding.embedding_dim, hidden],
        "upper_widths": [hidden, hidden],
        "no_bias": np.zeros((1, 4 * hidden), np.float32),
        "zero": [0],
        "one": [1],
    }
    graph.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    for short, layer in _WEIGHTS.items():
        for kind, parameter in justifier.get_submodule(layer).named_parameters():
            value = helper.make_tensor_value_info(f"{short}_{kind}", TensorProto.FLOAT, parameter.shape)
            attach_weights(graph.graph, value, weights[f"justifier.{layer}.{kind}"])
    return graph
