"""What a bundle learns by being run: the flag's threshold, and the known answer."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from xcad import known_answer
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad.errors import DataError
from xcad_export.parity import leaf_scores, run_on_cpu

_DRAWINGS, _NOISY_COPIES = 12, 3


def fit_threshold(scores: NDArray[np.float64], malignant: NDArray[np.bool_], sensitivity: float) -> float:
    """The highest threshold that still flags that share of the malignant images."""
    if not malignant.any():
        raise DataError("the validation split has no malignant image to set the flag's threshold by")
    descending = np.sort(scores[malignant])[::-1]
    last_flagged = descending[math.ceil(round(sensitivity * len(descending), 9)) - 1]
    return float(f"{last_flagged * (1 - 1e-4):.5g}")  # just under it, so that rounding can't unflag that image


def store_known_answer(bundle: Bundle, folder: Path) -> dict[str, Any]:
    """Write the picture, and return each precision's answer to it.

    A near tie between two words could fall the other way on a sound device, and scores of 0 and 1 would hide an
    unsound one. So the drawing is one whose sentence survives noise and every precision, with the least certain scores.
    """
    random = np.random.default_rng(0)
    pictures = [bundle.preprocessing.apply(draw_lesion(seed)[0]) for seed in range(_DRAWINGS)]
    answers = {precision: run_on_cpu(bundle, precision, pictures) for precision in bundle.precisions}
    others = list(answers.values())
    for _ in range(_NOISY_COPIES):
        noisy = [
            (picture + random.integers(-1, 2, picture.shape)).clip(0, 255).astype(np.uint8) for picture in pictures
        ]
        others.append(run_on_cpu(bundle, bundle.cpu_precision, noisy))
    sentences = [len({tuple(run[index].words) for run in others}) for index in range(_DRAWINGS)]
    certainty = leaf_scores(answers["fp32"], bundle.taxonomy).max(axis=1)
    best = min(range(_DRAWINGS), key=lambda index: (sentences[index], certainty[index]))
    Image.fromarray(pictures[best]).save(folder / known_answer.PICTURE)
    return {precision: known_answer.as_answer(outputs[best]) for precision, outputs in answers.items()}
