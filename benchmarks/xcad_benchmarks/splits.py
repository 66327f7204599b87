"""The images to score a bundle on."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.datasets import in_split, load_samples, split_digests
from xcad_training.samples import Sample, draw_lot


def default_data_set(bundle: Bundle) -> str:
    return str(bundle.manifest["recipe"]["data_sets"][0])


def held_out(bundle: Bundle, data: Path, data_set: str, split: str) -> list[Sample]:
    """Refuses to score training images. Own data that is new to the model, and names no splits, is scored whole."""
    trained_on = bundle.manifest["split_sha256"].get(data_set)
    samples = load_samples(data, [data_set], None if trained_on else split)
    if trained_on not in (None, split_digests(samples).get(data_set)):
        raise DataError(
            f"{data / data_set} is split differently from the data that {bundle.name} was trained on, so its {split} "
            "images may be ones that the model has seen. See Data in docs/training.md"
        )
    chosen = in_split(samples, split)
    seen = {digest for entry in bundle.manifest["training_data"] for digest in entry.get("image_digests", ())}
    if known := [sample.name for sample in chosen if sample.digest in seen]:
        raise DataError(
            f"{bundle.name} was trained on {len(known)} of these images, such as {known[0]}: leave them out"
        )
    return chosen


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
