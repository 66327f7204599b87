"""Dealing a user's patients into splits, and the record that keeps them there. Needs no torch."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from xcad_training.samples import Sample, draw_lot

KnownSplits = Mapping[str | None, str]  # by an image's digest

NOTHING_KNOWN: KnownSplits = MappingProxyType({})

_HELD_OUT = 0.15  # of each class's lesions or patients, for validation, and as many for test
# In a manifest's entry for a data set. Of two splits that claim an image, the later one here is the safe one.
_DIGESTS = {"test": "test_digests", "val": "val_digests", "train": "image_digests"}


def record_splits(samples: Sequence[Sample]) -> dict[str, list[str]]:
    return {
        key: sorted({str(sample.digest) for sample in samples if sample.split == split})
        for split, key in _DIGESTS.items()
    }


def known_splits(training_data: Sequence[Mapping[str, Any]]) -> KnownSplits:
    """What the models with these entries did with each image. Older bundles list only their training images."""
    return {
        digest: split for split, key in _DIGESTS.items() for entry in training_data for digest in entry.get(key, ())
    }


def latest_splits(training_data: Iterable[Mapping[str, Any]], names: Sequence[str]) -> KnownSplits:
    """As the last model in a line split these data sets."""
    return known_splits(list({entry["name"]: entry for entry in training_data if entry["name"] in names}.values()))


def deal(samples: Sequence[Sample], known: KnownSplits) -> dict[str, str]:
    """Each patient's split. One with a known image stays with it. A patient counts under the rarest of their labels."""
    splits = {sample.lesion: split for split in _DIGESTS for sample in samples if known.get(sample.digest) == split}
    counts, rarest = Counter(sample.label for sample in samples), dict[str, str]()
    for sample in sorted(samples, key=lambda sample: (counts[sample.label], sample.label)):
        rarest.setdefault(sample.lesion, sample.label)
    for label in counts:
        patients = sorted((patient for patient, own in rarest.items() if own == label), key=draw_lot)
        held = max(round(_HELD_OUT * len(patients)), 1) if len(patients) >= 3 else 0
        taken = Counter(splits[patient] for patient in patients if patient in splits)
        for patient in patients:
            if patient not in splits:
                splits[patient] = next((split for split in ("val", "test") if taken[split] < held), "train")
                taken[splits[patient]] += 1
    return splits
