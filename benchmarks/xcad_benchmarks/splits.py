"""The images to score a bundle on."""

from pathlib import Path

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.datasets import in_split, load_samples, split_digests
from xcad_training.samples import Sample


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
