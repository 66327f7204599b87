"""The model cut into four graphs. Whatever the precision inside, tensors cross in float32, int32 or uint8."""

import inspect
import math

import torch
from torch import Tensor, nn

from xcad.bundle import network_graphs
from xcad_training.diagnosis import descend
from xcad_training.model import Justification, Model

WORDS_PER_CALL = 4


class Graph(nn.Module):
    outputs: tuple[str, ...]

    def __init__(self, model: Model, fold: int = 0) -> None:
        super().__init__()
        self.model, self.fold = model, fold
        self.dtype = next(model.parameters()).dtype

    @property
    def inputs(self) -> list[str]:
        return list(inspect.signature(self.forward).parameters)


class EncoderGraph(Graph):
    outputs = ("features", "pooled", "hidden", "memory", "summary")

    def forward(self, pixels: Tensor) -> list[Tensor]:
        network = self.model.networks[self.fold]
        features, summary = network.encoder(pixels)
        start = network.decoder.start(features, network.taxonomy.rows)
        return [tensor.float() for tensor in (features, *start, summary)]


class TaxonomyStepGraph(Graph):
    outputs = ("next_hidden", "next_memory", "next_log_nodes", "attention")

    def forward(
        self,
        features: Tensor,
        pooled: Tensor,
        hidden: Tensor,
        memory: Tensor,
        log_nodes: Tensor,
        nodes: Tensor,
        parents: Tensor,
        legal: Tensor,
    ) -> list[Tensor]:
        inputs = features, pooled, hidden.index_select(1, parents), memory.index_select(1, parents)
        features, pooled, hidden, memory = (tensor.to(self.dtype) for tensor in inputs)
        decision = self.model.networks[self.fold].decoder.step(features, pooled, hidden, memory, nodes, legal)
        log_nodes = descend(log_nodes, decision.log_conditional, nodes, legal)
        return [decision.hidden.float(), decision.memory.float(), log_nodes, decision.attention]


class JustifyGraph(Graph):
    outputs = Justification._fields

    def forward(self, features: Tensor, log_nodes: Tensor) -> list[Tensor]:
        justification = self.model.justify(features.to(self.dtype), log_nodes)
        return list(justification._replace(gates=justification.gates.float()))


class SentenceStepGraph(Graph):
    """Says a few words, one after another: a call costs about as much as a word.

    `words` holds the sentence so far, newest word first, so that every call has the same shapes and places.
    """

    outputs = ("next_candidates", "next_words", "next_lstm")

    def forward(self, gates: Tensor, enabled: Tensor, candidates: Tensor, words: Tensor, lstm: Tensor) -> list[Tensor]:
        word, said = words.flatten()[:1], list[Tensor]()
        gates, state = gates.to(self.dtype), list(torch.split(lstm.to(self.dtype), [1] * 4))
        for _ in range(WORDS_PER_CALL):
            word, candidates, state = self.model.speak(gates, enabled, candidates, word, state)
            said.insert(0, word)
        return [candidates, torch.cat([torch.cat(said)[None], words[:-1]]), torch.cat(state).float()]


@torch.no_grad()
def split_model(model: Model) -> dict[str, tuple[Graph, dict[str, Tensor]]]:
    """Each graph, with inputs of the right shapes and types to trace it with."""
    size, level = model.recipe.size, model.taxonomy.levels[0]
    tensors = {
        "pixels": torch.zeros(1, size, size, 3, dtype=torch.uint8),
        "log_nodes": torch.zeros(1, len(model.taxonomy.nodes)),
        **{name: torch.from_numpy(table) for name, table in vars(level).items()},
    }
    graphs: dict[str, Graph] = {}
    for fold in range(model.recipe.folds):
        graphs |= zip(network_graphs(fold), (EncoderGraph(model, fold), TaxonomyStepGraph(model, fold)), strict=True)
    if model.justifies:
        graphs |= {"justify": JustifyGraph(model), "sentence_step": SentenceStepGraph(model)}
        tensors["words"] = torch.zeros(
            math.ceil(model.grammar.steps / WORDS_PER_CALL), WORDS_PER_CALL, dtype=torch.int32
        )
        tensors["lstm"] = torch.zeros(4, model.justifier.hidden)
    examples = {}
    for name, graph in graphs.items():
        inputs = {key: tensors[key].clone(memory_format=torch.contiguous_format) for key in graph.inputs}
        tensors |= zip(graph.outputs, graph(**inputs), strict=True)
        examples[name] = graph.eval(), inputs
    return examples
