"""The sentence step for a CPU, where an operator's overhead outweighs its arithmetic.

One call says the whole sentence. Where the grammar leaves no choice, the LSTM only has to read the words, which ONNX's
own operator does for a whole run of them at once. The inputs and outputs are those of `SentenceStepGraph`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from xcad.lexicon import BOUNDARY
from xcad_export.sentence_lstm import lstm_graph
from xcad_export.weights import Stored
from xcad_training.automaton import Automaton
from xcad_training.model import Model

_LONGEST_RUN = 8  # words; a longer one goes on after a choice among one

# Each turn of the loop reads a run (Lee's eq. 9), then chooses the edge that begins the next one (eq. 10).
_GRAPH = """
sentence (
    float[1, {gates}] gates, float[1, {edges}] enabled, int32[{width}] candidates, int32[{rows}, {columns}] words,
    float[4, {hidden}] lstm
) => (int32[{width}] next_candidates, int32[{rows}, {columns}] next_words, float[4, {hidden}] next_lstm) {{
    {prelude}
    states = Reshape(lstm, state_shape)
    lower_h, lower_c, upper_h, upper_c = Split<num_outputs = 4>(states)
    old = Reshape(words, last)
    newest = Gather(old, zero)
    first_run = Expand(newest, run_shape)

    end_lower_h, end_lower_c, end_upper_h, end_upper_c, end_run, end_length, next_candidates, chosen = Loop(
        most_words, true, lower_h, lower_c, upper_h, upper_c, first_run, first_length, candidates
    ) <body = choose (
        int64 turn, bool going, float[1, 1, {hidden}] h1, float[1, 1, {hidden}] c1, float[1, 1, {hidden}] h2,
        float[1, 1, {hidden}] c2, int32[{run}, 1] run, int32[1] length, int32[{width}] options
    ) => (
        bool goes_on, float[1, 1, {hidden}] new_h1, float[1, 1, {hidden}] new_c1, float[1, 1, {hidden}] new_h2,
        float[1, 1, {hidden}] new_c2, int32[{run}, 1] new_run, int32[1] new_length, int32[{width}] new_options,
        int32 edge
    ) {{
        embedded = Gather(embedding_weight, run)
        heard, new_h1, new_c1 = LSTM<hidden_size = {hidden}>(
            embedded, lower_input, lower_recurrent, lower_biases, length, h1, c1
        )
        passed_up = Squeeze(heard, one)
        unused, new_h2, new_c2 = LSTM<hidden_size = {hidden}>(
            passed_up, upper_input, upper_recurrent, upper_biases, length, h2, c2
        )
        logits = MatMul(new_h2, predict)
        option_words = Gather(edge_words, options)
        option_logits = Gather<axis = 2>(logits, option_words)
        option_scores = Gather(edge_scores, options)
        scores = Add(option_logits, option_scores)
        best = ArgMax<axis = 2, keepdims = 0>(scores)
        place = Squeeze(best)
        edge = Gather(options, place)
        new_run = Gather(runs, edge)
        new_length = Gather(lengths, edge)
        new_options = Gather(after_run, edge)
        goes_on = Gather(unfinished, edge)
    }}>

    end_states = Concat<axis = 0>(end_lower_h, end_lower_c, end_upper_h, end_upper_c)
    next_lstm = Squeeze(end_states, one)
    padded = Gather(runs, chosen)
    is_word = Cast<to = 9>(padded)
    flat_is_word = Reshape(is_word, last)
    said = Compress(padded, flat_is_word)
    newest_first = Slice(said, last, before_all, zero, last)
    all_words = Concat<axis = 0>(boundary, newest_first, old)
    kept = Slice(all_words, zero, word_count)
    next_words = Reshape(kept, words_shape)
}}
"""


def whole_sentence_graph(model: Model, words_shape: list[int], weights: Mapping[str, Stored]) -> onnx.ModelProto:
    """`words_shape` is that of `words` in the step that it stands in for."""
    automaton, (rows, columns) = model.grammar.automaton, words_shape
    constants: dict[str, Any] = {
        **_runs(automaton),
        "state_shape": [4, 1, model.justifier.hidden],
        "run_shape": [_LONGEST_RUN, 1],
        "first_length": np.ones(1, np.int32),
        "boundary": np.full(1, BOUNDARY, np.int32),
        "most_words": model.grammar.steps,
        "word_count": [rows * columns],
        "words_shape": words_shape,
        "before_all": [-rows * columns - 1],
        "true": True,
        "last": [-1],
    }
    sizes = {"width": automaton.successors.shape[1], "rows": rows, "columns": columns, "run": _LONGEST_RUN}
    return lstm_graph(_GRAPH, sizes, constants, model, weights)


def _runs(automaton: Automaton) -> dict[str, NDArray[Any]]:
    """For each edge: its word with those that must follow it, padded, and the candidates after them."""
    successors, words = automaton.successors, automaton.words
    forced = (successors == successors[:, :1]).all(1) & (words != BOUNDARY)
    last, lengths = np.arange(len(words)), np.ones(len(words), np.int32)
    runs = np.full((len(words), _LONGEST_RUN), BOUNDARY, np.int32)
    runs[:, 0] = words
    for place in range(1, _LONGEST_RUN):
        longer = forced[last]
        last = np.where(longer, successors[last, 0], last)
        runs[longer, place] = words[last[longer]]
        lengths += longer
    tables = {"runs": runs[..., None], "lengths": lengths[:, None]}
    return tables | {"after_run": successors[last], "unfinished": words[last] != BOUNDARY}
