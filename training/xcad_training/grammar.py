"""The sentences that a lexicon allows: as a source of training text, and as the decoder's masks."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xcad.errors import DataError
from xcad.lexicon import BOUNDARY, DIAGNOSIS, Lexicon, split_words
from xcad.taxonomy import Taxonomy

MAX_POSITIONS = 20_000

_START, _END = 0, 1  # junctions


class _Phrase(NamedTuple):
    words: list[int]
    fact: int | None  # what must hold for it to be said


class Grammar:
    """A fact is one value of one subject; subjects are the attributes, then the diagnosis.

    The automaton has a position for each word of each phrase in each template, and a junction between a template's
    slots. Whatever the facts, each slot has a phrase for them, so a decoder that follows it always reaches the end.
    """

    def __init__(self, lexicon: Lexicon, taxonomy: Taxonomy) -> None:
        _check(lexicon, taxonomy)
        self.values = {name: list(values) for name, values in lexicon.attributes.items()} | {DIAGNOSIS: taxonomy.codes}
        self.facts = [(subject, value) for subject, values in self.values.items() for value in values]
        self.vocabulary = [""]
        self._templates = [self._parse(lexicon, template) for template in lexicon.templates]
        self.steps = 1 + max(sum(max(len(p.words) for p in slot) for slot in slots) for slots in self._templates)
        self._build_automaton()

    def compose(self, choices: Sequence[int], random: np.random.Generator) -> list[int]:
        """A random sentence that states one chosen value for each subject, padded to `steps` with BOUNDARY."""
        true = {None} | {
            self.facts.index((subject, values[choice]))
            for (subject, values), choice in zip(self.values.items(), choices, strict=True)
        }
        words = []
        for slot in self._templates[random.integers(len(self._templates))]:
            fitting = [phrase for phrase in slot if phrase.fact in true]
            words += fitting[random.integers(len(fitting))].words
        return words + [BOUNDARY] * (self.steps - len(words))

    def _parse(self, lexicon: Lexicon, template: str) -> list[list[_Phrase]]:
        slots = []
        for index, part in enumerate(re.split(r"\{(.*?)\}", template)):
            if index % 2 and part in lexicon.subjects:
                texts = [(text, value) for value, phrases in lexicon.subjects[part].items() for text in phrases]
                slots.append([_Phrase(self._encode(text), self.facts.index((part, value))) for text, value in texts])
            elif index % 2:
                slots.append([_Phrase(self._encode(text), None) for text in lexicon.wordings[part]])
            elif part.strip():
                slots.append([_Phrase(self._encode(part), None)])
        return slots

    def _encode(self, text: str) -> list[int]:
        words = split_words(text)
        self.vocabulary += [word for word in dict.fromkeys(words) if word not in self.vocabulary]
        return [self.vocabulary.index(word) for word in words]

    def _build_automaton(self) -> None:
        # The first position is the boundary after the last word, which can only follow itself.
        words, facts, follows, ends = [BOUNDARY], [len(self.facts)], [(True, _END)], [(0, _END)]
        junctions = itertools.count(_END + 1)
        for slots in self._templates:
            between = [_START, *itertools.islice(junctions, len(slots) - 1), _END]
            for slot, before, after in zip(slots, between, between[1:], strict=False):
                for phrase in slot:
                    follows += [(True, before)] + [(False, len(words) + i) for i in range(len(phrase.words) - 1)]
                    words += phrase.words
                    facts += [len(self.facts) if phrase.fact is None else phrase.fact] * len(phrase.words)
                    ends.append((len(words) - 1, after))
        if len(words) > MAX_POSITIONS:
            raise DataError(f"the lexicon's templates spell out {len(words)} words; the limit is {MAX_POSITIONS}")
        self.position_words = np.array(words, np.int32)
        self.position_facts = np.array(facts, np.int32)  # one past the last fact: always true
        # An index into the positions followed by the junctions.
        self.predecessors = np.array([index + is_junction * len(words) for is_junction, index in follows], np.int32)
        self.first = (self.predecessors == len(words) + _START).astype(np.float32)
        self.ends = np.zeros((len(words), next(junctions)), np.float32)
        self.ends[tuple(np.array(ends).T)] = 1


def _check(lexicon: Lexicon, taxonomy: Taxonomy) -> None:
    if set(lexicon.subjects[DIAGNOSIS]) != set(taxonomy.codes):
        raise DataError(f"the lexicon's diagnoses must be the taxonomy's: {', '.join(taxonomy.codes)}")
    if not lexicon.templates or not lexicon.attributes or DIAGNOSIS in lexicon.attributes:
        raise DataError(f"the lexicon needs a template and an attribute, and no attribute named {DIAGNOSIS}")
    for template in lexicon.templates:
        named = sorted(slot for slot in re.findall(r"\{(.*?)\}", template) if slot not in lexicon.wordings)
        if named != sorted(lexicon.subjects):
            raise DataError(f"the template {template!r} must name each of {', '.join(lexicon.subjects)} once")
    stated = [
        (f"{subject}: {value}", phrases, {(subject, value)})
        for subject, values in lexicon.subjects.items()
        for value, phrases in values.items()
    ]
    neutral = [*lexicon.wordings.items(), ("templates", [re.sub(r"\{.*?\}", "_", text) for text in lexicon.templates])]
    for name, phrases, facts in stated + [(name, phrases, set()) for name, phrases in neutral]:
        if not phrases or not all(map(split_words, phrases)):
            raise DataError(f"the lexicon has no phrase, or an empty one, for {name}")
        for phrase in phrases:
            if others := lexicon.read_back(phrase) - facts:
                raise DataError(f"the lexicon's {phrase!r} ({name}) would also read as {': '.join(min(others))}")
