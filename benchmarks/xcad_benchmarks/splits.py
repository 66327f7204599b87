"""The images to score a bundle on."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad.log import logger
from xcad_training.datasets import in_split, load_samples, split_digests
from xcad_training.preflight import maybe_learnt
from xcad_training.public_data import DATA_SETS
from xcad_training.samples import Sample, draw_lot
from xcad_training.splitting import known_splits, latest_splits


def default_data_set(bundle: Bundle) -> str:
    return str(bundle.manifest["recipe"]["data_sets"][0])


def name_data_set(bundle: Bundle, typed: str | None) -> str:
    """As the bundle knows it, also if a shell completed it to `clinic/`."""
    if not typed:
        return default_data_set(bundle)
    return next((name for name in (*bundle.manifest["split_sha256"], *DATA_SETS) if Path(name) == Path(typed)), typed)


def load_as_trained(bundle: Bundle, data: Path, names: Sequence[str]) -> list[Sample]:
    return load_samples(data, names, known=latest_splits(bundle.manifest["training_data"], names))


def load_for_scoring(bundle: Bundle, data: Path, data_set: str, split: str) -> list[Sample]:
    """Own data that is new to the model, and names no splits, is all put in `split`."""
    if data_set in bundle.manifest["split_sha256"]:
        return load_as_trained(bundle, data, [data_set])
    return load_samples(data, [data_set], split)


def held_out(bundle: Bundle, data: Path, data_set: str, split: str) -> list[Sample]:
    """Refuses to score training images."""
    trained_on = bundle.manifest["split_sha256"].get(data_set)
    samples = load_for_scoring(bundle, data, data_set, split)
    if trained_on not in (None, split_digests(samples).get(data_set)):
        raise DataError(
            f"{data / data_set} is split differently from the data that {bundle.name} was trained on, so its {split} "
            "images may be ones that the model has seen. See Data in docs/training.md"
        )
    chosen = _each_once(in_split(samples, split))
    seen = known_splits(bundle.manifest["training_data"])
    if known := [sample.name for sample in chosen if seen.get(sample.digest) == "train"]:
        raise DataError(
            f"{bundle.name} was trained on {len(known)} of these images, such as {known[0]}: leave them out"
        )
    if split == "test" and (fitted := [sample.name for sample in chosen if seen.get(sample.digest) == "val"]):
        _warn_of_flattery(fitted, f"were validation images of {bundle.name}")
    if named := maybe_learnt(chosen, bundle.manifest["split_sha256"]):
        _warn_of_flattery(named, f"are named as in the ISIC Archive, part of which {bundle.name} was trained on")
    return chosen


def _each_once(samples: Sequence[Sample]) -> list[Sample]:
    first: dict[str | Sample, Sample] = {}
    if copies := [sample.name for sample in samples if first.setdefault(sample.digest or sample, sample) is not sample]:
        logger.warning(
            "Warning: %d images, such as %s, are copies of others, and are left out.", len(copies), copies[0]
        )
    return list(first.values())


def _warn_of_flattery(names: Sequence[str], reason: str) -> None:
    logger.warning("Warning: the scores may be too high: %d images, such as %s, %s.", len(names), names[0], reason)


def limited(samples: Sequence[Sample], limit: int | None) -> list[Sample]:
    """A fixed draw that keeps the classes' shares, and has at least one image of each."""
    if limit is None:
        return list(samples)
    classes = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: draw_lot(sample.name)):
        classes[sample.label].append(sample)
    turns = {sample: rank / len(members) for members in classes.values() for rank, sample in enumerate(members)}
    drawn = set(sorted(turns, key=turns.__getitem__)[: max(limit, len(classes))])
    return [sample for sample in samples if sample in drawn]


def describe_draw(drawn: Sequence[Sample], whole: Sequence[Sample]) -> str:
    if len(drawn) == len(whole):
        return f"{len(whole)} images"
    return f"a fixed class-stratified draw of {len(drawn)} from {len(whole)} images"
