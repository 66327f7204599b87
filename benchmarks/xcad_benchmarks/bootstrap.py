"""Figures with 95% intervals."""

from collections.abc import Callable

import numpy as np

from xcad_benchmarks.metrics import Array
from xcad_benchmarks.tables import Figure

RESAMPLES = 1000


class Bootstrap:
    """Resamples are drawn once for all figures, and within each stratum, so that no rare class drops out."""

    def __init__(self, strata: Array) -> None:
        random = np.random.default_rng(0)
        self._draws = np.empty((RESAMPLES, len(strata)), np.intp)
        for stratum in np.unique(strata):
            group = np.flatnonzero(strata == stratum)
            self._draws[:, group] = random.choice(group, (RESAMPLES, len(group)))

    def figure(self, name: str, measure: Callable[..., float | None], *columns: Array, style: str = ".3f") -> Figure:
        """`measure` takes the columns, each of which has a row for every image."""
        if (value := measure(*columns)) is None:
            return Figure(name, None, style)
        resampled = (measure(*(column[rows] for column in columns)) for rows in self._draws)
        return Figure(
            name, value, style, interval=_interval(np.array([each for each in resampled if each is not None]))
        )

    def ratio(self, name: str, above: Array, below: Array, style: str = ".3f") -> Figure:
        """The sum of one column over the sum of another."""
        if not below.sum():
            return Figure(name, None, style)
        tops, bottoms = above[self._draws].sum(axis=1), below[self._draws].sum(axis=1)
        interval = _interval(tops[bottoms > 0] / bottoms[bottoms > 0])
        return Figure(name, float(above.sum() / below.sum()), style, interval=interval)

    def mean(self, name: str, values: Array, among: Array | None = None, style: str = ".3f") -> Figure:
        among = np.ones(len(values), bool) if among is None else among
        return self.ratio(name, values * among, among, style)


def _interval(values: Array) -> tuple[float, float] | None:
    return (float(np.quantile(values, 0.025)), float(np.quantile(values, 0.975))) if len(values) else None
