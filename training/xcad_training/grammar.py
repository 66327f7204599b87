"""The sentences that a lexicon allows: as a source of training text, and as the decoder's masks."""

from collections.abc import Sequence

import numpy as np

from xcad.errors import DataError
from xcad.lexicon import BOUNDARY, DIAGNOSIS, Lexicon, split_template, split_words
from xcad.taxonomy import Taxonomy
from xcad_training.automaton import Automaton, Phrase, Template


class Grammar:
    """A fact is one value of one subject; subjects are the attributes, then the diagnosis.

    Whatever the facts, each slot has a phrase for them, so a decoder that follows the automaton always reaches the end.
    """

    def __init__(self, lexicon: Lexicon, taxonomy: Taxonomy) -> None:
        _check(lexicon, taxonomy)
        self.values = {name: list(values) for name, values in lexicon.attributes.items()} | {DIAGNOSIS: taxonomy.codes}
        self.facts = [(subject, value) for subject, values in self.values.items() for value in values]
        self.vocabulary = [""]
        self._templates = [self._parse(lexicon, template) for template in lexicon.templates]
        self.steps = 1 + max(sum(max(len(p.words) for p in slot) for slot in slots) for slots in self._templates)
        self.automaton = Automaton(self._templates, len(self.facts))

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

    def _parse(self, lexicon: Lexicon, template: str) -> Template:
        slots = []
        for index, part in enumerate(split_template(template)):
            if index % 2 and part in lexicon.subjects:
                texts = [(text, value) for value, phrases in lexicon.subjects[part].items() for text in phrases]
                slots.append([Phrase(self._encode(text), self.facts.index((part, value))) for text, value in texts])
            elif index % 2:
                slots.append([Phrase(self._encode(text), None) for text in lexicon.wordings[part]])
            elif part.strip():
                slots.append([Phrase(self._encode(part), None)])
        return slots

    def _encode(self, text: str) -> list[int]:
        words = split_words(text)
        self.vocabulary += [word for word in dict.fromkeys(words) if word not in self.vocabulary]
        return [self.vocabulary.index(word) for word in words]


def _check(lexicon: Lexicon, taxonomy: Taxonomy) -> None:
    if set(lexicon.subjects[DIAGNOSIS]) != set(taxonomy.codes):
        raise DataError(f"the lexicon's diagnoses must be the taxonomy's: {', '.join(taxonomy.codes)}")
    if not lexicon.templates or not lexicon.attributes or DIAGNOSIS in lexicon.attributes:
        raise DataError(f"the lexicon needs a template and an attribute, and no attribute named {DIAGNOSIS}")
    for template in lexicon.templates:
        named = sorted(slot for slot in split_template(template)[1::2] if slot not in lexicon.wordings)
        if unknown := [slot for slot in named if slot not in lexicon.subjects]:
            raise DataError(f"the template {template!r} has {{{unknown[0]}}}, which is no attribute or wording")
        if named != sorted(lexicon.subjects):
            raise DataError(f"the template {template!r} must name each of {', '.join(lexicon.subjects)} once")
    stated = [
        (f"{subject}: {value}", phrases, {(subject, value)})
        for subject, values in lexicon.subjects.items()
        for value, phrases in values.items()
    ]
    neutral = [
        *lexicon.wordings.items(),
        ("templates", ["_".join(split_template(text)[::2]) for text in lexicon.templates]),
    ]
    for name, phrases, facts in stated + [(name, phrases, set()) for name, phrases in neutral]:
        if not phrases or not all(map(split_words, phrases)):
            raise DataError(f"the lexicon has no phrase, or an empty one, for {name}")
        for phrase in phrases:
            if others := lexicon.read_back(phrase) - facts:
                raise DataError(
                    f"the lexicon's {phrase!r} ({name}) would also read as {': '.join(min(others))}. No phrase may "
                    "contain another value's: lengthen the shorter one, as in 'some ulceration' and 'no ulceration'"
                )
