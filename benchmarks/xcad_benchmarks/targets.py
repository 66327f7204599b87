"""What the shipped recipes aim for on the public data sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xcad.bundle import Bundle, digest_of
from xcad.log import logger
from xcad_benchmarks.tables import Figure
from xcad_training.public_data import DATA_SETS
from xcad_training.samples import Sample


@dataclass(frozen=True)
class Targets:
    # At least:
    balanced_accuracy: float | None = None
    floor: float | None = None  # of balanced accuracy
    mean_auc: float | None = None
    flag_sensitivity: float | None = None
    flag_specificity: float | None = None
    renormalised_accuracy: float | None = None
    renormalised_auc: tuple[tuple[str, float], ...] = ()  # by class
    same_after_flip: float | None = None
    attention_ratio: float | None = None
    # At most:
    calibration_error: float | None = None
    refused: float | None = None
    warned: float | None = None


_DERMOSCOPY = Targets(same_after_flip=0.93, attention_ratio=1.8, refused=0.01, warned=0.10)
_TARGETS = {
    ("dermoscopy", "ham10000"): replace(
        _DERMOSCOPY,
        balanced_accuracy=0.80,
        floor=0.70,
        mean_auc=0.965,
        flag_sensitivity=0.93,
        flag_specificity=0.70,
        calibration_error=0.06,
    ),
    ("dermoscopy", "isic2017"): replace(
        _DERMOSCOPY, renormalised_accuracy=0.76, renormalised_auc=(("MEL", 0.84), ("BKL", 0.94))
    ),
    ("breast-mass", "cbis-ddsm"): Targets(mean_auc=0.78),  # of two classes, each has the same AUC
}
# The names and labels that the model card's figures are for. A bundle records only its training split.
_PUBLISHED = {
    "ham10000": {"val": "336eebeab77c", "test": "b17db85e9de0"},
    "isic2017": {"val": "7ad0d1e5621c", "test": "c49c73038dd8"},
    "cbis-ddsm": {"val": "a0059598c61f", "test": "5540a012b307"},
}


def targets_on(bundle: Bundle, data_set: str, split: str, samples: Sequence[Sample]) -> Targets:
    """Empty for a shipped model on other images than its card's, such as its validation images under another name."""
    targets = targets_for(bundle, data_set)
    if targets == Targets() or bundle.sha256 != Bundle(bundle.name).sha256:
        return targets
    if digest_of(sorted((sample.name, sample.label) for sample in samples)).startswith(_PUBLISHED[data_set][split]):
        return targets
    logger.warning(
        "Warning: this is not the model card's %s split of %s, so its figures and targets don't apply. "
        "Scores are too high if it holds images that calibrated the model.",
        split,
        data_set,
    )
    return Targets()


def targets_for(bundle: Bundle, data_set: str) -> Targets:
    """Empty for a vendor's model, even one that kept a shipped recipe's name."""
    public = all(entry["name"] in DATA_SETS for entry in bundle.manifest["training_data"])
    if not public or (bundle.name, data_set) not in _TARGETS:
        return Targets()
    if bundle.manifest["parent"] is not None and bundle.sha256 != Bundle(bundle.name).sha256:
        return Targets()
    return _TARGETS[bundle.name, data_set]


def at_least(bound: float | None, figure: Figure) -> Figure:
    return replace(figure, at_least=bound)


def at_most(bound: float | None, figure: Figure) -> Figure:
    return replace(figure, at_most=bound)
