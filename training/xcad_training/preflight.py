"""Faults in a recipe or its data, named before the hours of training. Needs no torch."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from xcad.errors import DataError
from xcad.log import logger
from xcad.taxonomy import Taxonomy
from xcad_training.datasets import in_split, without_fold
from xcad_training.images import leaf_labels
from xcad_training.samples import LEARNING_SPLITS, SPLITS, Sample
from xcad_training.splitting import KnownSplits

if TYPE_CHECKING:  # xcad-bench imports this, and a plain install may have no pydantic
    from xcad_training.recipe import Recipe

_FEW_MALIGNANT = 20  # with fewer, even the lowest of their scores misses 5% or more of new cancers, on average
_FEW_IMAGES = 30  # with fewer, the suitability limits widen fast
_FROM_ISIC, _ISIC_NAME = {"ham10000", "isic2017"}, re.compile(r"ISIC_\d{7}", re.IGNORECASE)


def check_run(recipe: "Recipe", samples: Sequence[Sample], known: KnownSplits) -> None:
    """`known` is what the parent and the teachers did with these images."""
    taxonomy, network = Taxonomy([entry.model_dump() for entry in recipe.taxonomy]), recipe.diagnosis.network
    if network.channel_reduction > network.depth:
        raise DataError(f"channel_reduction must be at most depth, {network.depth}, got {network.channel_reduction}")
    taught = recipe.diagnosis.distillation
    if taught is not None and taught.flag_weight and len(set(taxonomy.malignant)) == 1:
        raise DataError("flag_weight needs both malignant and benign diagnoses: mark some, or leave it out")
    _check_classes(recipe, taxonomy, samples)
    if learnt := [sample for sample in samples if known.get(sample.digest) == "train" != sample.split]:
        raise DataError(
            f"the parent or a teacher was trained on {len(learnt)} of the held-out images, such as {learnt[0].name} "
            f"({learnt[0].split}): move their patients to train"
        )
    for sample in samples:
        if sample.digest and (sample.split == "test" or recipe.folds > 1):  # the others are loaded at once anyway
            sample.pixels(recipe.preprocessing.decode_size)


def describe_run(recipe: "Recipe", samples: Sequence[Sample]) -> None:
    """What xcad made of the user's files, while there is time to correct it."""
    for name in recipe.data_sets:
        counts = Counter(sample.split for sample in samples if sample.data_set == name)
        logger.info("Images in %s: %s", name, ", ".join(f"{counts[split]} {split}" for split in SPLITS))
    taxonomy = Taxonomy([entry.model_dump() for entry in recipe.taxonomy])
    if taxonomy.malignant.any():
        logger.info("The flag counts as malignant: %s", ", ".join(compress(taxonomy.codes, taxonomy.malignant)))
    else:
        logger.warning("Warning: nothing in the taxonomy has `malignant: true`, so this model gives no flag.")
    if recipe.diagnosis.findings_weight and recipe.lexicon is None:
        logger.warning("Warning: findings_weight does nothing, because there are no findings to learn.")
    if recipe.diagnosis.outline_weight and not any(sample.outline for sample in in_split(samples, "train")):
        logger.warning("Warning: outline_weight does nothing, because no training image has an outline.")
    warn_of_small_validation(in_split(samples, "val"), taxonomy, recipe.sensitivity)


def cancers_to_flag(count: int, sensitivity: float) -> int:
    return math.ceil(round(sensitivity * count, 9))


def warn_of_small_validation(validation: Sequence[Sample], taxonomy: Taxonomy, sensitivity: float) -> None:
    malignant = int(taxonomy.malignant[leaf_labels(validation, taxonomy)].sum())
    if 0 < malignant < _FEW_MALIGNANT:
        expected = cancers_to_flag(malignant, sensitivity) / (malignant + 1)  # the mean of that order statistic
        logger.warning(
            "Warning: the flag's threshold rests on too few malignant validation images: %d. Expect it to flag about "
            "%.0f%% of new cancers, and perhaps far fewer.",
            malignant,
            100 * expected,
        )
    if len(validation) < _FEW_IMAGES:
        logger.warning(
            "Warning: with only %d validation images, the model may quietly diagnose pictures of another kind.",
            len(validation),
        )


def maybe_learnt(samples: Sequence[Sample], learnt_from: Iterable[str]) -> list[str]:
    """The names of a user's files that may come from those data sets. A bundle has no hashes of public images."""
    named = [sample.name for sample in samples if sample.digest and _ISIC_NAME.match(sample.image.name)]
    return named if _FROM_ISIC.intersection(learnt_from) else []


def warn_of_learnt_validation(validation: Sequence[Sample], learnt_from: Iterable[str]) -> None:
    if named := maybe_learnt(validation, learnt_from):
        logger.warning(
            "Warning: %d validation images, such as %s, are named as in the ISIC Archive, part of which this model "
            "learnt from. If it knows them, its figures will be too high, and its flag will miss more new cancers than "
            "they suggest. Validate on your own images.",
            len(named),
            named[0],
        )


def _check_classes(recipe: "Recipe", taxonomy: Taxonomy, samples: Sequence[Sample]) -> None:
    leaf_labels(samples, taxonomy)
    learning = in_split(samples, "train")
    parts = {f"the {split} split": in_split(samples, split) for split in LEARNING_SPLITS}
    parts |= {f"fold {fold + 1}": without_fold(learning, fold, recipe.folds) for fold in range(recipe.folds)}
    for name, part in parts.items():
        counts = np.bincount(leaf_labels(part, taxonomy), minlength=len(taxonomy.leaves))
        if not counts.all():
            code = taxonomy.codes[counts.argmin()]
            raise DataError(f"{name} has no image of {code}: add patients with it, or take it out of the taxonomy")
