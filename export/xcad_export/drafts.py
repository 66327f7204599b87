"""For each set of findings, the sentence that the LSTM will probably say: the one that it was taught.

Checking a draft takes one pass, where choosing word by word takes many (speculative decoding, Leviathan et al. 2023).
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from xcad.lexicon import BOUNDARY
from xcad_export.sentence_lstm import lstm_graph
from xcad_export.weights import Stored
from xcad_training.model import Model, fixed_sentence

MAX_DRAFTS = 2000  # each adds some 300 bytes, which every start must read

# Lee's eq. 9 and 10 for all of a draft's words at once.
_GRAPH = """
draft (float[1, {gates}] gates, float[1, {edges}] enabled, int32[1, {subjects}] choices)
=> (int32[{rows}, {columns}] next_words, float[4, {hidden}] next_lstm, int32[1] rejected) {{
    {prelude}
    all_previous = Cast<to = 6>(short_previous)
    all_places = Cast<to = 7>(short_places)
    all_drafts = Cast<to = 6>(short_drafts)
    parts = Mul(choices, strides)
    number = ReduceSum<keepdims = 0>(parts)
    previous = Gather(all_previous, number)
    places = Gather(all_places, number)
    length = Gather(draft_lengths, number)
    next_words = Gather(all_drafts, number)

    column = Gather(word_heard, previous)
    embedded = Gather(embedding_weight, column)
    heard, h1, c1 = LSTM<hidden_size = {hidden}>(embedded, lower_input, lower_recurrent, lower_biases, length)
    passed_up = Squeeze(heard, one)
    understood, h2, c2 = LSTM<hidden_size = {hidden}>(passed_up, upper_input, upper_recurrent, upper_biases, length)
    end_states = Concat<axis = 0>(h1, c1, h2, c2)
    next_lstm = Squeeze(end_states, one)

    steps = Squeeze(understood)
    logits = MatMul(steps, predict)
    options = Gather(following, previous)
    option_words = Gather(edge_words, options)
    option_logits = GatherElements<axis = 1>(logits, option_words)
    option_scores = Gather(edge_scores, options)
    scores = Add(option_logits, option_scores)
    best = ArgMax<axis = 1, keepdims = 0>(scores)
    off = Sub(best, places)
    misses = Cast<to = 6>(off)
    rejected = ReduceL1(misses)
}}
"""


def has_drafts(model: Model) -> bool:
    stage = model.recipe.justifier
    return (
        stage is not None and stage.fixed_wording and math.prod(map(len, model.grammar.values.values())) <= MAX_DRAFTS
    )


def draft_graph(model: Model, words_shape: list[int], weights: Mapping[str, Stored]) -> onnx.ModelProto:
    """It gives the sentence step's last outputs, unless the LSTM would choose another word: then it is `rejected`."""
    sizes = {"subjects": len(model.grammar.values), "rows": words_shape[0], "columns": words_shape[1]}
    return lstm_graph(_GRAPH, sizes, _tables(model, words_shape), model, weights)


def _tables(model: Model, words_shape: list[int]) -> dict[str, NDArray[Any]]:
    """A row for each draft, and a column for each step. The edge after the automaton's last is the sentence's start."""
    automaton, sizes = model.grammar.automaton, [len(values) for values in model.grammar.values.values()]
    following, words = np.vstack([automaton.successors, automaton.first]), np.append(automaton.words, BOUNDARY)
    sentences = np.array([fixed_sentence(model, choices) for choices in itertools.product(*map(range, sizes))])
    edges, places = [np.full(len(sentences), len(automaton.words))], []
    for column in sentences.T:
        places.append((words[following[edges[-1]]] == column[:, None]).argmax(1))
        edges.append(following[edges[-1], places[-1]])
    lengths = 1 + np.count_nonzero(sentences != BOUNDARY, axis=1)
    newest_first = np.full((len(sentences), math.prod(words_shape)), BOUNDARY)
    for row, sentence, length in zip(newest_first, sentences, lengths, strict=True):
        row[:length] = sentence[:length][::-1]
    return {
        "following": following,
        "word_heard": words[:, None].astype(np.int32),
        "short_previous": np.stack(edges[:-1], 1).astype(np.int16),
        "short_places": np.stack(places, 1).astype(np.int16),
        "short_drafts": newest_first.reshape(-1, *words_shape).astype(np.int16),
        "draft_lengths": lengths[:, None].astype(np.int32),
        "strides": np.array([math.prod(sizes[subject + 1 :]) for subject in range(len(sizes))], np.int32),
    }
