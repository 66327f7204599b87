"""Loading data sets by name, and keeping their splits apart. Needs no torch."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xcad.bundle import digest_of
from xcad.errors import DataError
from xcad_training.own_data import read_own
from xcad_training.public_data import DATA_SETS
from xcad_training.samples import Sample, draw_lot
from xcad_training.splitting import NOTHING_KNOWN, KnownSplits, record_splits


def load_samples(
    data: Path, names: Iterable[str], unsplit: str | None = None, known: KnownSplits = NOTHING_KNOWN
) -> list[Sample]:
    """Every split of the named data sets: public ones, or folders and CSV files in `data`. A leak is refused.

    Own data that names no splits is split by xcad, around the `known` images, or else all put in `unsplit`.
    """
    samples = []
    for name in names:
        if not (data / name).exists():
            raise DataError(f"{data} holds nothing named {name}: --data takes the folder that holds the data sets")
        public = DATA_SETS.get(name)
        samples += public.read(data / name) if public else read_own(data / name, name, unsplit, known)
    seen: dict[str, Sample] = {}
    for sample in samples:
        for key, what in ((sample.lesion, f"lesion or patient {sample.lesion}"), (sample.digest, "the same picture")):
            first = seen.setdefault(key, sample) if key else sample
            if first.split != sample.split:
                raise DataError(_describe_leak(what, first, sample))
    return samples


def _describe_leak(what: str, first: Sample, second: Sample) -> str:
    message = f"{what} is in both {first.split} ({first.name}) and {second.split} ({second.name})"
    if first.data_set == second.data_set:
        return message
    return f"{message}, of {first.data_set} and {second.data_set}. An id must mean the same in every data set"


def in_split(samples: Iterable[Sample], split: str) -> list[Sample]:
    if chosen := [sample for sample in samples if sample.split == split]:
        return chosen
    raise DataError(f"the data has no images in its {split} split")


def without_fold(samples: Sequence[Sample], fold: int, folds: int) -> list[Sample]:
    """What one of k networks learns from. Lesions are dealt out class by class, so each fold has its share of each."""
    dealt: dict[str, int] = {}
    for sample in sorted(samples, key=lambda sample: (sample.label.casefold(), draw_lot(sample.lesion))):
        dealt.setdefault(sample.lesion, len(dealt) % folds)
    return [sample for sample in samples if folds == 1 or dealt[sample.lesion] != fold]


def split_digests(samples: Iterable[Sample]) -> dict[str, str]:
    """Identifies each data set's training images, so that a score on another split can be recognised."""
    names: dict[str, list[str]] = {}
    for sample in samples:
        if sample.split == "train":
            names.setdefault(sample.data_set, []).append(sample.name)
    return {data_set: digest_of(sorted(images)) for data_set, images in names.items()}


def describe_data(name: str, samples: Iterable[Sample]) -> dict[str, Any]:
    """A data set's entry in the manifest."""
    if name in DATA_SETS:
        return {"name": name, **{key: getattr(DATA_SETS[name], key) for key in ("title", "licence", "credit")}}
    splits = record_splits([sample for sample in samples if sample.data_set == name])
    return {"name": name, "title": name, "licence": "its owner's terms", "credit": "", **splits}
