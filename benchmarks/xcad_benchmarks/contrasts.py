"""Each class, and each choice in the taxonomy, as a question of yes or no."""

from typing import NamedTuple

import numpy as np

from xcad.taxonomy import ROOT, Taxonomy
from xcad_benchmarks.metrics import Array, renormalised


class Contrast(NamedTuple):
    """Every array has a row for each image that the question is asked of."""

    name: str
    true: Array  # its class
    positive: Array
    chosen: Array
    scores: Array


def class_contrasts(taxonomy: Taxonomy, true: Array, scores: Array) -> list[Contrast]:
    """Each class that occurs, against the rest."""
    predicted = scores.argmax(axis=1)
    return [
        Contrast(taxonomy.codes[label], true, true == label, predicted == label, scores[:, label])
        for label in np.unique(true)
    ]


def decision_contrasts(taxonomy: Taxonomy, true: Array, scores: Array) -> list[Contrast]:
    """Each choice against its siblings, by conditional probability, on the images whose true path comes that way."""
    contrasts = []
    for parent, children in enumerate(taxonomy.children):
        if len(children) < 2:
            continue
        under = np.array([np.isin(taxonomy.leaves, taxonomy.leaves_under(child)) for child in children]).T
        asked = under[true].any(axis=1)
        positive, conditional = under[true[asked]], renormalised(scores[asked] @ under)
        codes = [taxonomy.nodes[child].code for child in children]
        place = "" if parent == ROOT else f"{taxonomy.nodes[parent].code}: "
        for index, code in enumerate(codes[:1] if len(codes) == 2 else codes):  # of two, one mirrors the other
            name = f"{place}{code} against {', '.join(other for other in codes if other != code)}"
            chosen = conditional.argmax(axis=1) == index
            if positive[:, index].any() or (len(codes) == 2 and asked.any()):
                contrasts.append(Contrast(name, true[asked], positive[:, index], chosen, conditional[:, index]))
    return contrasts
