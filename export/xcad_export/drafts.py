"""For each set of findings, the sentence that the LSTM will probably say: the one that it was taught.

Checking a draft takes one pass, where choosing word by word takes many (speculative decoding, Leviathan et al. 2023).
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xcad.lexicon import BOUNDARY
from xcad_training.justifier_data import fixed_sentence
from xcad_training.layers import FORBIDDEN
from xcad_training.model import Model

MAX_DRAFTS = 2000  # each adds some 300 bytes, which every start must read


def has_drafts(model: Model) -> bool:
    stage = model.recipe.justifier
    return (
        stage is not None and stage.fixed_wording and math.prod(map(len, model.grammar.values.values())) <= MAX_DRAFTS
    )


def draft_tables(model: Model, words_shape: list[int]) -> dict[str, NDArray[Any]]:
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
        "word_heard": words.astype(np.int32),
        "short_previous": np.stack(edges[:-1], 1).astype(np.int16),
        "short_places": np.stack(places, 1).astype(np.int16),
        "short_drafts": newest_first.reshape(-1, *words_shape).astype(np.int16),
        "draft_lengths": lengths[:, None].astype(np.int32),
        "after_end": automaton.successors[automaton.words == BOUNDARY][0],
        "closed_score": np.array(FORBIDDEN / 2, np.float32),
        **_numbering(automaton.opened_by, sizes),
    }


def _numbering(opened_by: NDArray[np.float32], sizes: list[int]) -> dict[str, NDArray[Any]]:
    """For each fact, an edge that it alone opens, and what it adds to the draft's number.

    The last word of a phrase has such an edge, since no phrase contains another's.
    """
    alone = opened_by[:-1] * (opened_by.sum(0) == 1)
    worth = [value * math.prod(sizes[subject + 1 :]) for subject, size in enumerate(sizes) for value in range(size)]
    return {"telling_edges": alone.argmax(1), "fact_worth": np.array(worth, np.float32)}
