"""Each image's findings, as labels for the justifier. Needs no torch."""

from collections.abc import Iterable

from xcad.errors import DataError
from xcad.lexicon import Lexicon
from xcad.log import logger
from xcad_training.measurements import VALUES, measure
from xcad_training.samples import LEARNING_SPLITS, Sample, read_named
from xcad_training.tables import plain

Findings = dict[Sample, list[int]]

UNKNOWN = -1

_DECODE_SIDE = 224


def label_findings(samples: Iterable[Sample], lexicon: Lexicon) -> Findings:
    """The position of each attribute's value, or UNKNOWN, for the samples that have any.

    What the data set gives comes before what is measured inside the outline.
    """
    labelled = {}
    for sample in samples:
        found = {plain(attribute): value for attribute, value in (*_measured(sample, lexicon), *sample.findings)}
        positions = [_position(sample, name, found.get(plain(name)), lexicon) for name in lexicon.attributes]
        if set(positions) - {UNKNOWN}:
            labelled[sample] = positions
    return labelled


def check_learnable(findings: Findings, lexicon: Lexicon) -> None:
    for split in LEARNING_SPLITS:
        rows = [row for sample, row in findings.items() if sample.split == split]
        for index, (attribute, values) in enumerate(lexicon.attributes.items()):
            labels = {row[index] for row in rows}
            seen = [value for position, value in enumerate(values) if position in labels]
            if not seen:
                raise DataError(f"no {split} image has a label for {attribute!r}: take it out of the lexicon")
            if len(seen) == 1 and split == "train":
                raise DataError(
                    f"every train image with a label for {attribute!r} has {seen[0]!r}, so every sentence would say "
                    "that. A blank cell means unknown: fill in the other values, or take it out of the lexicon"
                )
            if unseen := [value for value in values if value not in seen]:
                logger.warning("Warning: no %s image has the %s %s.", split, attribute, " or ".join(map(repr, unseen)))


def _measured(sample: Sample, lexicon: Lexicon) -> Iterable[tuple[str, str]]:
    if sample.outline is None or not VALUES.keys() & lexicon.attributes.keys():
        return ()
    measured = measure(sample.pixels(_DECODE_SIDE), read_named(sample.outline), sample.aspect)
    return () if measured is None else measured.findings.items()


def _position(sample: Sample, attribute: str, value: str | None, lexicon: Lexicon) -> int:
    if value is None:
        return UNKNOWN
    values = lexicon.attributes[attribute]
    try:
        return list(map(plain, values)).index(plain(value))
    except ValueError:
        known = f"the lexicon has {', '.join(values)}. Use those, or rename the column"
        raise DataError(f"{sample.name} has the {attribute} {value!r}; {known}") from None
