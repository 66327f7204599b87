"""A grammar's sentences as a deterministic automaton, small enough to follow with a few look-ups for each word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xcad.errors import DataError
from xcad.lexicon import BOUNDARY

MAX_POSITIONS = 20_000


class Phrase(NamedTuple):
    words: list[int]
    fact: int | None  # what must hold for it to be said


Template = list[list[Phrase]]  # each slot's phrases


class _Position(NamedTuple):
    """One word of one phrase of one template."""

    word: int
    fact: int
    following: list[int]


class Automaton:
    """An edge says one word, and is open if any of its facts holds. Fact number `facts` always holds.

    Phrases that begin alike share their first edges. That can't mix up two facts, since no phrase contains another's.
    """

    def __init__(self, templates: Sequence[Template], facts: int) -> None:
        positions, first = _spell_out(templates, facts)
        states, edges_from = [frozenset(first)], dict[frozenset[int], list[int]]()
        edges: list[list[_Position]] = []
        while states:
            if (state := states.pop()) in edges_from:
                continue
            by_word: dict[int, list[_Position]] = {}
            for index in sorted(state):
                by_word.setdefault(positions[index].word, []).append(positions[index])
            edges_from[state] = list(range(len(edges), len(edges) + len(by_word)))
            edges += by_word.values()
            states += map(_target, by_word.values())
            _check_size(len(edges))
        width = max(map(len, edges_from.values()))
        rows = {state: np.resize(row, width) for state, row in edges_from.items()}  # padded by repeating
        self.first = rows[frozenset(first)].astype(np.int32)  # [width] edges
        self.successors = np.array([rows[_target(edge)] for edge in edges], np.int32)  # [edges, width]
        self.words = np.array([edge[0].word for edge in edges], np.int32)
        self.opened_by = np.zeros((facts + 1, len(edges)), np.float32)
        for number, edge in enumerate(edges):
            self.opened_by[[position.fact for position in edge], number] = 1


def _spell_out(templates: Sequence[Template], always: int) -> tuple[list[_Position], list[int]]:
    """Every position, and those that begin a sentence. The first is the boundary, which can only follow itself."""
    positions, first = [_Position(BOUNDARY, always, [0])], []
    for slots in templates:
        next_slot = [0]
        for slot in reversed(slots):
            starts = []
            for phrase in slot:
                following = next_slot
                for word in reversed(phrase.words):
                    positions.append(_Position(word, always if phrase.fact is None else phrase.fact, following))
                    following = [len(positions) - 1]
                starts += following
            next_slot = starts
        first += next_slot
        _check_size(len(positions))
    return positions, first


def _target(edge: Sequence[_Position]) -> frozenset[int]:
    return frozenset(index for position in edge for index in position.following)


def _check_size(words: int) -> None:
    if words > MAX_POSITIONS:
        raise DataError(f"the lexicon's templates spell out {words} words or more; the limit is {MAX_POSITIONS}")
