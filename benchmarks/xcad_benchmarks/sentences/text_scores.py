"""The scores of Lee's tables 1 and 2."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from xcad.lexicon import split_words


def similarity(sentences: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """`references` holds several for each sentence."""
    truth = {index: list(map(_tokens, several)) for index, several in enumerate(references)}
    said = {index: [_tokens(sentence)] for index, sentence in enumerate(sentences)}
    bleu, _ = Bleu(4).compute_score(truth, said, verbose=0)
    return {f"BLEU-{order}": float(score) for order, score in enumerate(bleu, 1)} | {
        "ROUGE-L": float(Rouge().compute_score(truth, said)[0]),
        "CIDEr": float(Cider().compute_score(truth, said)[0]),
    }


def unique_ratio(sentences: Sequence[str]) -> float:
    """The share that is said only once."""
    return list(Counter(map(_tokens, sentences)).values()).count(1) / len(sentences)


def novel_ratio(sentences: Sequence[str], corpus: Iterable[str]) -> float:
    """The share that is not among the training sentences."""
    seen = set(map(_tokens, corpus))
    return sum(_tokens(sentence) not in seen for sentence in sentences) / len(sentences)


def _tokens(sentence: str) -> str:
    """In lower case and without punctuation, in place of COCO's tokeniser, which needs Java."""
    return " ".join(word for word in split_words(sentence.lower()) if word[0].isalnum())
