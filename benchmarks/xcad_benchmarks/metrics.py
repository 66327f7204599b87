"""Scores, in numpy alone, so that they can be taken on a device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CALIBRATION_BINS = 10


def share(holds: Array) -> float | None:
    return float(holds.mean()) if len(holds) else None


def class_weights(true: Array) -> Array:
    """Weights with a mean of one, under which the classes that occur count equally."""
    counts = np.bincount(true)
    return np.asarray(len(true) / (np.count_nonzero(counts) * counts[true]))


def balanced_accuracy(true: Array, predicted: Array) -> float:
    """The mean sensitivity of the classes that occur."""
    counts = np.bincount(true)
    return float(np.mean(np.bincount(true, predicted == true)[counts > 0] / counts[counts > 0]))


def auc(positive: Array, scores: Array) -> float | None:
    """The chance that a positive image outscores a negative one."""
    own, others = scores[positive], np.sort(scores[~positive])
    if not len(own) or not len(others):
        return None
    beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")  # ties count half
    return float(beaten.mean() / (2 * len(others)))


def mean_auc(true: Array, scores: Array) -> float | None:
    """The mean, over the classes that occur, of each one's AUC against the rest."""
    areas = [area for label in np.unique(true) if (area := auc(true == label, scores[:, label])) is not None]
    return float(np.mean(areas)) if areas else None


def roc_curve(positive: Array, scores: Array) -> tuple[Array, Array]:
    """The false and the true positive rate at each threshold, from (0, 0) to (1, 1)."""
    thresholds = np.append(np.inf, np.unique(scores)[::-1])
    sides = np.sort(scores[~positive]), np.sort(scores[positive])
    false, true = (1 - np.searchsorted(side, thresholds) / len(side) for side in sides)
    return false, true


def calibration_error(true: Array, scores: Array) -> float:
    """The gap between the top score and how often it is right, over bins of that score, with classes made equal."""
    confidence, right = scores.max(axis=1), scores.argmax(axis=1) == true
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, class_weights(true) * (right - confidence))).sum() / len(true))


def confusion(true: Array, predicted: Array, classes: int) -> Array:
    """Counts, [true class, predicted class]."""
    return np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)


def renormalised(scores: Array) -> Array:
    """Rows that sum to one. One that has underflowed to zeros becomes even."""
    floored = np.maximum(scores, np.finfo(np.float64).tiny)
    return np.asarray(floored / floored.sum(axis=1, keepdims=True))
