"""Scores, in numpy alone, so that they can be taken on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_RESAMPLES = 1000


def balanced_accuracy(true: Array, predicted: Array) -> float:
    """The mean sensitivity of the classes that occur."""
    return float(np.mean([np.mean(predicted[true == label] == label) for label in np.unique(true)]))


def mean_auc(true: Array, scores: Array) -> float:
    """The mean, over the classes that occur, of the chance that one of its images outscores one of the rest."""
    areas = []
    for label in np.unique(true):
        own, others = scores[true == label, label], np.sort(scores[true != label, label])
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")  # ties count half
        areas.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(areas))


def share(holds: Array) -> float | None:
    return float(holds.mean()) if len(holds) else None


def bootstrap(score: Callable[[Array], float | None], strata: Array) -> tuple[float, float] | None:
    """A 95% interval. `score` gets row numbers, drawn within each stratum so that no rare class drops out."""
    random = np.random.default_rng(0)
    groups = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    draws = (np.concatenate([random.choice(group, len(group)) for group in groups]) for _ in range(_RESAMPLES))
    values = [value for rows in draws if (value := score(rows)) is not None]
    return (float(np.quantile(values, 0.025)), float(np.quantile(values, 0.975))) if values else None
