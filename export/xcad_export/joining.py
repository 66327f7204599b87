"""The taxonomy, the justifier and any draft as one graph for a CPU. It leaves Python's lock to another thread."""

from collections.abc import Mapping

import onnx
import torch
from torch import Tensor

from xcad_export.conversion import convert
from xcad_export.drafts import draft_graph, has_drafts
from xcad_export.graphs import Graph
from xcad_export.weights import Stored
from xcad_training.layers import masked
from xcad_training.model import Justification, Model


class _UpToSentence(Graph):
    outputs = ("log_nodes", "attention", *Justification._fields)

    def forward(self, features: Tensor, pooled: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
        """`DiagnosisNetwork.decide` in fewer operators: no batch dimension, and one output layer for all levels."""
        network, evidence, maps = self.model.diagnosis, [], []
        cells, pooled, hidden, memory = (tensor.squeeze(0) for tensor in (features, pooled, hidden, memory))
        for level, (nodes, parents) in enumerate(zip(network.nodes, network.parents, strict=True)):
            if level:  # the first level's rows all start alike
                hidden, memory = hidden.index_select(0, parents), memory.index_select(0, parents)
            read, attention, _, hidden, memory = network.decoder.attend(cells, pooled, hidden, memory, nodes)
            evidence.append(read)
            maps.append(attention)
        legal, count = network.legal.flatten(0, 1), len(network.taxonomy.nodes)
        log_conditional = masked(network.decoder.w_o(torch.cat(evidence)), legal).log_softmax(-1)
        on_path = torch.tensor(
            [[float(node in network.taxonomy.path(end)) for end in range(count)] for node in range(count)]
        )
        log_nodes = (log_conditional * legal).sum(0, keepdim=True) @ on_path
        attention = torch.cat(maps).reshape(len(maps), network.taxonomy.rows, -1)
        return [log_nodes, attention, *self.model.justify(features, log_nodes)]


def joined_graph(
    model: Model, step_inputs: Mapping[str, Tensor], words_shape: list[int], weights: Mapping[str, Stored]
) -> onnx.ModelProto:
    """`step_inputs` are those that the taxonomy step was traced with."""
    graph = _UpToSentence(model).eval()
    joined = convert(graph, {name: step_inputs[name] for name in graph.inputs}, weights)
    if has_drafts(model):
        draft = draft_graph(model, words_shape, weights).graph  # whose inputs have the names of those outputs
        for part in ("node", "initializer", "output"):
            getattr(joined.graph, part).extend(getattr(draft, part))
    return joined
