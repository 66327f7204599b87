"""The findings that a sentence can state, and the words for them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

DIAGNOSIS = "diagnosis"
BOUNDARY = 0  # the token before a sentence's first word and after its last
SILENT: Mapping[str, Any] = {"templates": [], "wordings": {}, "attributes": {}, "diagnoses": {}}  # without a justifier


class Lexicon:
    """A template's slots each name an attribute, the diagnosis, or a wording that states nothing."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self.templates: Sequence[str] = entries["templates"]
        self.wordings: Mapping[str, Sequence[str]] = entries["wordings"]
        self.attributes: Mapping[str, Mapping[str, Sequence[str]]] = entries["attributes"]
        self.subjects = {**self.attributes, DIAGNOSIS: entries["diagnoses"]}  # subject → value → phrases
        self._spaced = [
            (subject, value, _spaced(split_words(phrase)))
            for subject, values in self.subjects.items()
            for value, phrases in values.items()
            for phrase in phrases
        ]

    def read_back(self, sentence: str) -> set[tuple[str, str]]:
        """Each (attribute, value) that the sentence states, and (DIAGNOSIS, code) for each diagnosis that it names."""
        return self.stated_by(split_words(sentence))

    def stated_by(self, words: Iterable[str]) -> set[tuple[str, str]]:
        """As `read_back`, for a sentence that is still in words."""
        text = _spaced(words)
        return {(subject, value) for subject, value, phrase in self._spaced if phrase in text}


def split_template(template: str) -> list[str]:
    """Its fixed texts, with a slot's name between each two."""
    return re.split(r"\{(.*?)\}", template)


def split_words(text: str) -> list[str]:
    return re.findall(r"[\w'-]+|\S", text)


def join_words(words: Iterable[str]) -> str:
    text = " ".join(words).replace(" ,", ",").replace(" ;", ";").replace(" :", ":").replace(" .", ".")
    return text[:1].upper() + text[1:]


def _spaced(words: Iterable[str]) -> str:
    return f" {' '.join(words).lower()} "
