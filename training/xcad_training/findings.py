"""Each image's findings, as labels for the justifier. Needs no torch."""

from collections.abc import Iterable

from xcad.errors import DataError
from xcad.lexicon import Lexicon
from xcad_training.datasets import Sample, read_named
from xcad_training.measurements import VALUES, measure

_DECODE_SIDE = 224


def check_measurable(lexicon: Lexicon) -> None:
    for attribute, values in lexicon.attributes.items():
        if attribute not in VALUES:
            raise DataError(f"the lexicon's {attribute!r} has no labels: xcad measures {', '.join(VALUES)}")
        if set(values) != set(VALUES[attribute]):
            raise DataError(f"the lexicon's {attribute!r} must have the values {', '.join(VALUES[attribute])}")


def label_findings(samples: Iterable[Sample], lexicon: Lexicon) -> dict[Sample, list[int]]:
    """The position of each attribute's value, for the samples that can be measured."""
    labelled = {}
    for sample in samples:
        if sample.outline is None:
            continue
        measured = measure(sample.pixels(_DECODE_SIDE), read_named(sample.outline), sample.aspect)
        if measured is not None:
            found = measured.findings
            labelled[sample] = [list(values).index(found[name]) for name, values in lexicon.attributes.items()]
    return labelled
