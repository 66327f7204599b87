"""What a bundle learns by being run: the flag's threshold, whether it beats chance, and the known answer."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor

from xcad import known_answer
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad.errors import DataError
from xcad.lexicon import BOUNDARY
from xcad.log import logger
from xcad.preprocessing import Pixels
from xcad_export.parity import leaf_scores, run_on_cpu
from xcad_training.model import Model
from xcad_training.preflight import cancers_to_flag

_DRAWINGS, _MAX_DRAWN, _NOISY_COPIES = 12, 48, 3
_MIN_AUC = 0.65
_CLEAR_LEAD = 0.05  # six of fp16's steps, for a logit near 10


def fit_threshold(scores: NDArray[np.float64], malignant: NDArray[np.bool_], sensitivity: float) -> float:
    """The highest threshold that still flags that share of the malignant images."""
    if not malignant.any():
        raise DataError("the validation split has no malignant image to set the flag's threshold by")
    descending = np.sort(scores[malignant])[::-1]
    last_flagged = descending[cancers_to_flag(len(descending), sensitivity) - 1]
    return float(f"{last_flagged * (1 - 1e-4):.5g}")  # just under it, so that rounding can't unflag that image


def warn_of_guessing(scores: NDArray[np.float64], labels: NDArray[np.int64]) -> None:
    """Such a model still passes every comparison with PyTorch, and its threshold still flags enough cancers."""
    leaves, counts = np.unique(labels, return_counts=True)
    auc = np.mean([roc_auc_score(labels == leaf, scores[:, leaf]) for leaf in leaves])
    by_chance = np.sqrt((len(labels) + 1) / (12 * counts * (len(labels) - counts)))  # each AUC's standard error
    if auc < _MIN_AUC:
        cause = "and chance gives 0.5. Check the labels, and train for longer or at a lower learning_rate"
    elif auc < 0.5 + 2 * by_chance.mean():
        cause = "which chance can give on so few. Add validation images"
    else:
        return
    logger.warning(
        "Warning: this model may be guessing: its mean AUC on %d validation images is %.2f, %s.",
        len(labels),
        auc,
        cause,
    )


def store_known_answer(bundle: Bundle, folder: Path) -> dict[str, Any]:
    """Write the picture, and return each precision's answer to it.

    A near tie between two words could fall the other way on a sound device, and scores of 0 and 1 would hide an
    unsound one. So the drawing is one whose words lead clearly, and survive noise and every precision. Of those, it has
    the least certain scores.
    """
    random, pictures = np.random.default_rng(0), _drawings(bundle)
    answers = {precision: run_on_cpu(bundle, precision, pictures) for precision in bundle.precisions}
    others = list(answers.values())
    for _ in range(_NOISY_COPIES):
        noisy = [
            (picture + random.integers(-1, 2, picture.shape)).clip(0, 255).astype(np.uint8) for picture in pictures
        ]
        others.append(run_on_cpu(bundle, bundle.cpu_precision, noisy))
    sentences = [len({tuple(run[index].words) for run in others}) for index in range(len(pictures))]
    certainty = leaf_scores(answers["fp32"], bundle.taxonomy).max(axis=1)
    best = min(range(len(pictures)), key=lambda index: (sentences[index], certainty[index]))
    Image.fromarray(pictures[best]).save(folder / known_answer.PICTURE)
    return {precision: known_answer.as_answer(outputs[best]) for precision, outputs in answers.items()}


def _drawings(bundle: Bundle) -> list[Pixels]:
    def draw(seed: int) -> Pixels:
        return bundle.preprocessing.apply(draw_lesion(seed)[0])

    model = Model.from_bundle(bundle)
    clear = (picture for picture in map(draw, range(_MAX_DRAWN)) if not has_near_tie(model, picture))
    if pictures := list(islice(clear, _DRAWINGS)):
        return pictures
    logger.warning(
        "Warning: two wordings of the known answer nearly tie, so a sound GPU may fail its check. "
        "Train the justifier for longer, or with `fixed_wording: true`."
    )
    return list(map(draw, range(_DRAWINGS)))


def has_near_tie(model: Model, picture: Pixels) -> bool:
    """Whether any word leads by too little. Noise in the picture hardly moves the odds between two synonyms."""
    if not model.justifies:
        return False
    words = model.explain(picture).words
    winners = iter(words)

    def handicap(_layer: object, _inputs: object, logits: Tensor) -> None:
        logits[:, next(winners, BOUNDARY)] -= _CLEAR_LEAD

    with model.justifier.predict.register_forward_hook(handicap):
        return model.explain(picture).words != words
