"""Where a measure stops being usual, from its values on the validation images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

MIN_IMAGES = 50  # fewer say too little of a data set's spread


def upper_limit(values: NDArray[np.float64], deviations: float, data_sets: Sequence[str] = ()) -> float:
    """As rare as the deviations in a normal law, allowing for a small sample's uncertainty.

    With each value's data set, it is that rare in every one: a large set would otherwise make a small one unusual.
    """
    return max(_limit(group, deviations) for group in all_and_each(values, data_sets))


def all_and_each(values: NDArray[np.float64], data_sets: Sequence[str]) -> list[NDArray[np.float64]]:
    """All the values, then those of each data set that has enough."""
    groups = (values[np.array(data_sets) == name] for name in set(data_sets))
    return [values, *(group for group in groups if len(group) >= MIN_IMAGES)]


def _limit(values: NDArray[np.float64], deviations: float) -> float:
    widened = stats.t.isf(stats.norm.sf(deviations), len(values) - 1) * np.sqrt(1 + 1 / len(values))
    return float(np.mean(values) + widened * np.std(values, ddof=1))
