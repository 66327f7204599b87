"""The images to score a bundle on."""

from pathlib import Path

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.datasets import Sample, in_split, load_samples, split_digests


def held_out(bundle: Bundle, data: Path, data_set: str, split: str) -> list[Sample]:
    """Refuses a split other than the one that the model was trained with: it would score the training images."""
    samples, trained_on = load_samples(data, [data_set]), bundle.manifest["split_sha256"].get(data_set)
    if trained_on not in (None, split_digests(samples).get(data_set)):
        raise DataError(
            f"{data / data_set} is split differently from the data that {bundle.name} was trained on, so its {split} "
            "images may be ones that the model has seen. See Data in docs/training.md"
        )
    return in_split(samples, split)
