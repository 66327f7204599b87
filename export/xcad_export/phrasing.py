"""The sentence step for a CPU, where an operator's overhead outweighs its arithmetic.

One call says the whole sentence. Where the grammar leaves no choice, the LSTM only has to read the words, which ONNX's
own operator does for a whole run of them at once. Where there is a draft, it reads that first, and keeps it only if
it would have chosen every word itself. The inputs and outputs are those of `SentenceStepGraph`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from xcad.lexicon import BOUNDARY
from xcad_export.conversion import IR_VERSION, OPSET, attach_weights
from xcad_export.drafts import draft_tables, has_drafts
from xcad_export.weights import Stored
from xcad_training.automaton import Automaton
from xcad_training.model import Model

_LONGEST_RUN = 8  # words; a longer one goes on after a choice among one
_ONNX_GATE_ORDER = [0, 2, 1, 3]  # admit, emit, forget, candidate, as positions in LstmCell
_WEIGHTS = {"embedding": "embedding", "lower": "lower.gates", "upper": "upper.gates", "predict": "predict"}

# A layer's matrix, cut and ordered for ONNX. ONNX Runtime does what is constant as it loads the graph.
_LAYER = """
    {layer}_rows = Gather({layer}_weight, gate_order)
    {layer}_input, {layer}_recurrent = Split<axis = 2>({layer}_rows, {layer}_widths)
    {layer}_sum = Gather<axis = 1>({layer}_constant, flat_gate_order)
    {layer}_biases = Concat<axis = 1>({layer}_sum, no_bias)
"""

_GRAPH = """
<ir_version: {ir_version}, opset_import: ["": {opset}]>
sentence (
    float[1, {gates}] gates, float[1, {edges}] enabled, int32[{width}] candidates, int32[{rows}, {columns}] words,
    float[4, {hidden}] lstm
) => (int32[{width}] next_candidates, int32[{rows}, {columns}] next_words, float[4, {hidden}] next_lstm) {{
    lower_constant = Add(gates, lower_bias)
    upper_constant = Unsqueeze(upper_bias, zero)
    {layers}
    predict = Transpose(predict_weight)
    edge_bias = Gather(predict_bias, edge_words)
    open = Squeeze(enabled, zero)
    edge_scores = Add(open, edge_bias)
    states = Reshape(lstm, state_shape)
    lower_h, lower_c, upper_h, upper_c = Split<num_outputs = 4>(states)
    {speaking}
}}
"""

# Each turn of the loop reads a run (Lee's eq. 9), then chooses the edge that begins the next one (eq. 10).
_CHOOSING = """
    old = Reshape(words, last)
    newest = Gather(old, zero)
    first_run = Expand(newest, run_shape)

    end_lower_h, end_lower_c, end_upper_h, end_upper_c, end_run, end_length, {result}_candidates, chosen = Loop(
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
    {result}_lstm = Squeeze(end_states, one)
    padded = Gather(runs, chosen)
    is_word = Cast<to = 9>(padded)
    flat_is_word = Reshape(is_word, last)
    said = Compress(padded, flat_is_word)
    newest_first = Slice(said, last, before_all, zero, last)
    all_words = Concat<axis = 0>(boundary, newest_first, old)
    kept = Slice(all_words, zero, word_count)
    {result}_words = Reshape(kept, words_shape)
"""

# The same two equations for all of a draft's words at once.
_CHECKING = """
    all_previous = Cast<to = 6>(short_previous)
    all_places = Cast<to = 7>(short_places)
    all_drafts = Cast<to = 6>(short_drafts)
    telling = Gather(open, telling_edges)
    holds = Greater(telling, closed_score)
    facts = Cast<to = 1>(holds)
    worth = MatMul(facts, fact_worth)
    number = Cast<to = 7>(worth)
    previous = Gather(all_previous, number)
    places = Gather(all_places, number)
    draft_length = Gather(draft_lengths, number)

    draft_heard = Gather(word_heard, previous)
    draft_column = Unsqueeze(draft_heard, one)
    draft_embedded = Gather(embedding_weight, draft_column)
    lower_all, draft_h1, draft_c1 = LSTM<hidden_size = {hidden}>(
        draft_embedded, lower_input, lower_recurrent, lower_biases, draft_length, lower_h, lower_c
    )
    lower_rows_heard = Squeeze(lower_all, one)
    upper_all, draft_h2, draft_c2 = LSTM<hidden_size = {hidden}>(
        lower_rows_heard, upper_input, upper_recurrent, upper_biases, draft_length, upper_h, upper_c
    )
    upper_rows_heard = Squeeze(upper_all)
    all_logits = MatMul(upper_rows_heard, predict)
    all_options = Gather(following, previous)
    all_option_words = Gather(edge_words, all_options)
    all_option_logits = GatherElements<axis = 1>(all_logits, all_option_words)
    all_option_scores = Gather(edge_scores, all_options)
    all_scores = Add(all_option_logits, all_option_scores)
    all_best = ArgMax<axis = 1, keepdims = 0>(all_scores)
    as_drafted = Equal(all_best, places)
    agreements = Cast<to = 1>(as_drafted)
    least = ReduceMin(agreements)
    accepted = Cast<to = 9>(least)

    next_candidates, next_words, next_lstm = If(accepted) <
        then_branch = keep () => (int32[{width}] kept_candidates, int32[{rows}, {columns}] kept_words,
                                  float[4, {hidden}] kept_lstm) {{
            kept_candidates = Identity(after_end)
            kept_words = Gather(all_drafts, number)
            kept_states = Concat<axis = 0>(draft_h1, draft_c1, draft_h2, draft_c2)
            kept_lstm = Squeeze(kept_states, one)
        }},
        else_branch = redo () => (int32[{width}] own_candidates, int32[{rows}, {columns}] own_words,
                                  float[4, {hidden}] own_lstm) {{
            {choosing}
        }}
    >
"""


def whole_sentence_graph(model: Model, words_shape: list[int], weights: Mapping[str, Stored]) -> onnx.ModelProto:
    """`words_shape` is that of `words` in the step that it stands in for."""
    justifier, automaton, (rows, columns) = model.justifier, model.grammar.automaton, words_shape
    hidden, (edges, width) = justifier.hidden, automaton.successors.shape
    layers = "".join(_LAYER.format(layer=layer) for layer in ("lower", "upper"))
    sizes = {"gates": 4 * hidden, "hidden": hidden, "edges": edges, "width": width, "rows": rows, "columns": columns}
    drafts = draft_tables(model, words_shape) if has_drafts(model) else {}
    choosing = _CHOOSING.format(result="own" if drafts else "next", run=_LONGEST_RUN, **sizes)
    speaking = _CHECKING.format(choosing=choosing, **sizes) if drafts else choosing
    text = _GRAPH.format(ir_version=IR_VERSION, opset=OPSET, layers=layers, speaking=speaking, **sizes)
    graph = onnx.parser.parse_model(text)
    gate_order = np.arange(4 * hidden).reshape(4, hidden)[_ONNX_GATE_ORDER].reshape(1, -1)
    constants: dict[str, Any] = {
        **_runs(automaton),
        **drafts,
        "edge_words": automaton.words,
        "gate_order": gate_order,
        "flat_gate_order": gate_order[0],
        "lower_widths": [justifier.embedding.embedding_dim, hidden],
        "upper_widths": [hidden, hidden],
        "no_bias": np.zeros((1, 4 * hidden), np.float32),
        "state_shape": [4, 1, hidden],
        "run_shape": [_LONGEST_RUN, 1],
        "first_length": np.ones(1, np.int32),
        "boundary": np.full(1, BOUNDARY, np.int32),
        "most_words": model.grammar.steps,
        "word_count": [rows * columns],
        "words_shape": words_shape,
        "before_all": [-rows * columns - 1],
        "true": True,
        "zero": [0],
        "one": [1],
        "last": [-1],
    }
    graph.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    for short, layer in _WEIGHTS.items():
        for kind, parameter in justifier.get_submodule(layer).named_parameters():
            value = helper.make_tensor_value_info(f"{short}_{kind}", TensorProto.FLOAT, parameter.shape)
            attach_weights(graph.graph, value, weights[f"justifier.{layer}.{kind}"])
    return graph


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
