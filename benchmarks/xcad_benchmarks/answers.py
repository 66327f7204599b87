"""What the runtime says of a split's images, as columns."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from xcad import Diagnoser, Result
from xcad.errors import DataError, ImageError
from xcad.preprocessing import Pixels
from xcad_training.samples import Sample

# The suitability check's codes. A forced diagnosis carries the reason to refuse it among its warnings.
REFUSALS = frozenset({"too_small", "blank", "wrong_colours", "wrong_kind", "negative"})
DOUBTS = frozenset(
    {
        "blurred",
        "underexposed",
        "overexposed",
        "hazy",
        "grainy",
        "faded",
        "masked",
        "elongated",
        "maybe_negative",
        "maybe_swapped",
        "unusual",
        "several_lesions",
        "raw",
    }
)

Item = TypeVar("Item")


class Answers:
    def __init__(self, results: Sequence[Result]) -> None:
        self.scores = np.array([list((result.probabilities or {}).values()) for result in results])
        self.predicted = self.scores.argmax(axis=1)
        self.flagged = np.array([result.malignancy is not None and result.malignancy.flagged for result in results])
        self.findings = np.array([[finding.value for finding in result.findings or ()] for result in results])
        codes = [{warning.code for warning in result.warnings} for result in results]
        self.refused = np.array([bool(each & REFUSALS) for each in codes])
        self.warned = np.array([bool(each & DOUBTS) for each in codes]) & ~self.refused


def diagnose_sample(diagnoser: Diagnoser, sample: Sample) -> Result:
    try:
        return diagnoser.diagnose(sample.image, force=True)  # a refusal must not take a hard image out of the score
    except ImageError as error:
        raise DataError(f"{sample.image}: {error}") from error


def diagnose_pixels(diagnoser: Diagnoser, pixels: Pixels) -> Result:
    return diagnoser.diagnose(np.ascontiguousarray(pixels), channels="rgb", force=True)


def progress(items: Sequence[Item], purpose: str) -> Iterable[Item]:
    console = Console(stderr=True)
    return track(items, purpose, console=console, transient=True, disable=not console.is_terminal)
