"""The justifier of Lee, Kim and Ro 2019. Equation numbers are that paper's."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from xcad_training.grammar import Grammar
from xcad_training.layers import LstmCell, penalty
from xcad_training.recipe import JustifierOptions


class Sight(NamedTuple):
    pointing: Tensor  # [B, L]
    text_feature: Tensor  # [B, 2 width]
    finding_logits: list[Tensor]  # [B, values] for each attribute


class Justifier(nn.Module):
    """The pointing map, the findings and the sentence LSTM."""

    def __init__(self, options: JustifierOptions, depth: int, side: int, grammar: Grammar) -> None:
        super().__init__()
        self.side, self.hidden = side, options.hidden
        *self.attribute_sizes, leaves = (len(values) for values in grammar.values.values())
        width = options.width
        self.embed_decision = nn.Linear(leaves, depth)
        self.point = nn.Sequential(nn.Conv2d(depth, width // 4, 1), nn.ReLU(), nn.Conv2d(width // 4, 1, 3, padding=1))
        self.describe = nn.Sequential(
            _convolve(depth, width, 1, 1), _convolve(width, width, 3, 2), _convolve(width, width, 3, 2)
        )
        self.describe_pointed = nn.Sequential(nn.Linear(depth, width), nn.ReLU())
        self.finding_heads = nn.Linear(2 * width, sum(self.attribute_sizes))
        self.context = nn.Linear(2 * width + len(grammar.facts), 4 * options.hidden, bias=False)
        self.embedding = nn.Embedding(len(grammar.vocabulary), options.embedding)
        self.lower, self.upper = LstmCell(options.embedding, options.hidden), LstmCell(options.hidden, options.hidden)
        self.predict = nn.Linear(options.hidden, len(grammar.vocabulary))
        self.dropout = nn.Dropout(options.dropout)

    def look(self, features: Tensor, decision: Tensor) -> Sight:
        """`features` is [B, L, D] and `decision` the leaves' probabilities."""
        channel_weights = self.embed_decision(decision.to(features.dtype)).sigmoid()[:, None]  # eq. 3
        embedded = features * channel_weights  # eq. 4
        pointing = self.point(self._as_grid(embedded)).flatten(1).float().softmax(-1)  # eq. 5, 6
        weights = pointing.to(features.dtype)[:, None]
        refined, total = (
            embedded * (weights.mT @ channel_weights),
            (weights @ embedded * channel_weights)[:, 0],
        )  # eq. 7
        # Cell by cell, eq. 7 is a 1/L share of eq. 8's sum. Its total gets a layer too, or the map would not learn.
        parts = self.describe(self._as_grid(refined + embedded)).mean((2, 3)), self.describe_pointed(total)
        text_feature = self.dropout(torch.cat(parts, -1))  # eq. 8
        return Sight(
            pointing, text_feature, list(self.finding_heads(text_feature).float().split(self.attribute_sizes, -1))
        )

    def _as_grid(self, features: Tensor) -> Tensor:
        return features.reshape(len(features), self.side, self.side, -1).permute(0, 3, 1, 2)

    def gates(self, text_feature: Tensor, facts: Tensor) -> Tensor:
        """The share of eq. 9 that is the same for every word."""
        gates: Tensor = self.context(torch.cat([text_feature, facts.to(text_feature.dtype)], -1))
        return gates

    def step(self, gates: Tensor, word: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The next word's logits, and the hidden state and memory of both layers."""
        lower = self.lower(self.embedding(word), state[0], state[1], gates)  # eq. 9
        upper = self.upper(lower[0], state[2], state[3])
        return self.predict(upper[0]), [*lower, *upper]  # eq. 10

    def first_state(self, gates: Tensor) -> list[Tensor]:
        return [gates.new_zeros(len(gates), self.hidden)] * 4


def _convolve(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class GrammarMasks(nn.Module):
    """Keeps one sentence inside the grammar. `candidates` lists the automaton's edges that may come next."""

    first: Tensor
    successors: Tensor
    words: Tensor
    opened_by: Tensor
    fact_subjects: Tensor
    fact_values: Tensor
    by_subject: Tensor  # [subjects, most values] facts, padded with the subject's first
    padding: Tensor
    finding_places: Tensor  # of the attributes' values in that table

    def __init__(self, grammar: Grammar) -> None:
        super().__init__()
        for name, table in vars(grammar.automaton).items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        pairs = [
            (subject, value) for subject, values in enumerate(grammar.values.values()) for value in range(len(values))
        ]
        for name, column in zip(("fact_subjects", "fact_values"), zip(*pairs, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(column, dtype=torch.int32), persistent=False)
        sizes = torch.tensor([len(values) for values in grammar.values.values()])
        real = torch.arange(int(sizes.max())) < sizes[:, None]
        table = (sizes.cumsum(0) - sizes)[:, None] + torch.arange(real.shape[1]) * real
        self.register_buffer("by_subject", table.int(), persistent=False)
        self.register_buffer("padding", penalty(real.float()), persistent=False)
        self.register_buffer("finding_places", real[:-1].flatten().nonzero()[:, 0].int(), persistent=False)

    def decide(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """From [B, facts], each subject's choice and the findings' probabilities, for all subjects at once."""
        table = logits.index_select(1, self.by_subject.flatten()).reshape(-1, *self.padding.shape) + self.padding
        return table.argmax(2).int(), table.softmax(2).flatten(1).index_select(1, self.finding_places)

    def facts(self, choices: Tensor) -> Tensor:
        """[B, subjects] positions of the chosen values, as [B, facts] zeros and ones."""
        return (choices.index_select(1, self.fact_subjects) == self.fact_values).float()

    def start(self, facts: Tensor) -> tuple[Tensor, Tensor]:
        """What to add to each edge's logit, so that none can win that contradicts the facts; the first candidates."""
        holding = torch.cat([facts, facts.new_ones(1, 1)], 1)
        one = holding[0, -1:]  # not a constant, which an engine can't have as an output
        opening = (holding.to(self.opened_by.dtype) @ self.opened_by).float()  # Turing's engines have no fp32 product
        return penalty(torch.minimum(opening, one)), self.first * one.int()

    def choose(self, logits: Tensor, enabled: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The most probable of the allowed words, and the candidates after it."""
        words = self.words.index_select(0, candidates)
        best = (logits.index_select(1, words).float() + enabled.index_select(1, candidates)).argmax(1)
        return words.index_select(0, best), self.successors.index_select(0, candidates.index_select(0, best)).flatten()
