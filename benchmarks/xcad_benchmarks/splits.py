"""The images to score a bundle on."""

from pathlib import Path

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.datasets import Sample, in_split, load_samples, split_digest


def held_out(bundle: Bundle, data: Path, data_set: str, split: str) -> list[Sample]:
    """Refuses a split other than the one that the model was trained with: it would score the training images."""
    trained_on = [entry["name"] for entry in bundle.manifest["training_data"]]
    if data_set in trained_on and split_digest(load_samples(data, trained_on)) != bundle.manifest["split_sha256"]:
        raise DataError(
            f"{data} is split differently from the data that {bundle.name} was trained on, so its {split} images may "
            "be ones that the model has seen. See Data in docs/training.md"
        )
    return in_split(load_samples(data, [data_set]), split)
