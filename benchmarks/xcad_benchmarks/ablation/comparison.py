"""Whether a variant differs from the baseline by more than noise."""

from typing import NamedTuple

import numpy as np

from xcad_benchmarks.bootstrap import Bootstrap
from xcad_benchmarks.metrics import Array, class_weights
from xcad_benchmarks.tables import Figure

_FEWEST_DIFFERING = 6  # fewer would all favour one row by chance more than 5% of the time, which a bootstrap misses

RULE = (
    "A difference in balanced accuracy is only noise unless every seed of one row beats every seed of the other, "
    f"the rows differ on at least {_FEWEST_DIFFERING} images, and its 95% interval, from a paired bootstrap over the "
    "scored images, leaves out zero. The rule makes no allowance for the number of rows."
)


class Outcome(NamedTuple):
    true: Array  # [images]
    scores: Array  # [seeds, images, leaves]

    @property
    def credit(self) -> Array:
        """[seeds, images]; a seed's mean is its balanced accuracy."""
        return np.asarray(class_weights(self.true) * (self.scores.argmax(axis=2) == self.true))


def compare(outcome: Outcome, baseline: Outcome) -> tuple[Figure, str]:
    """The difference in balanced accuracy, and the verdict of RULE."""
    gains = outcome.credit.mean(axis=0) - baseline.credit.mean(axis=0)
    difference = Bootstrap(baseline.true).mean("Against the baseline", gains, style="+.3f")
    assert difference.interval is not None
    if np.count_nonzero(~np.isclose(gains, 0)) < _FEWEST_DIFFERING:
        return difference, "only noise"
    own, other = outcome.credit.mean(axis=1), baseline.credit.mean(axis=1)
    if own.min() > other.max() and difference.interval[0] > 0:
        return difference, "better"
    if own.max() < other.min() and difference.interval[1] < 0:
        return difference, "worse"
    return difference, "only noise"
