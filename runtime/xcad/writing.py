"""A sentence's words, spaced as its lexicon wrote them: words alone can't tell "0.5" from "0. 5"."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from xcad.lexicon import Lexicon, join_words, split_template, split_words

_Words = tuple[str, ...]
_Slot = dict[_Words, str]  # each phrase's text, by its words

_REMEMBERED = 1024


def writer_for(lexicon: Lexicon) -> Callable[[_Words], str]:
    phrases = {name: [text for each in values.values() for text in each] for name, values in lexicon.subjects.items()}
    slots = {name: _slot(texts) for name, texts in {**lexicon.wordings, **phrases}.items()}
    templates = [
        [slots[part] if index % 2 else _slot([part]) for index, part in enumerate(split_template(template))]
        for template in lexicon.templates
    ]
    return lru_cache(_REMEMBERED)(partial(_write, templates))


def _write(templates: Sequence[Sequence[_Slot]], words: _Words) -> str:
    """Words that follow no template get ordinary spaces."""
    pieces = next(filter(None, (_fill(template, words) for template in templates)), None)
    if pieces is None:
        return join_words(words)
    text = ""
    for piece in pieces:
        merges = len(split_words(text[-1:] + piece[:1])) < len(split_words(f"{text[-1:]} {piece[:1]}"))
        text += f" {piece}" if merges else piece  # a phrase that grew into another word would not read back
    return join_words(text.split())


def _slot(texts: Sequence[str]) -> _Slot:
    return {tuple(split_words(text)): text for text in texts}


def _fill(slots: Sequence[_Slot], words: _Words) -> list[str] | None:
    """Each slot's text, if the words are one phrase of each."""
    filled: dict[int, list[str]] = {0: []}  # by the number of words used so far
    for slot in slots:
        filled = {
            used + len(phrase): [*texts, text]
            for used, texts in filled.items()
            for phrase, text in slot.items()
            if words[used : used + len(phrase)] == phrase
        }
    return filled.get(len(words))
