"""The eight flips and quarter turns of a picture, and averaging what the networks say of each."""

from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

VIEWS = (0, 4, 2, 6, 1, 3, 5, 7)  # in the order that they are added: upright, mirrored, upside down, then on its side

Grid = TypeVar("Grid", bound="np.ndarray[Any, Any]")


def turn(image: Grid, view: int) -> Grid:
    """View 0 is the image itself, 1 to 3 are quarter turns, and 4 to 7 those of its mirror image."""
    mirrored: Any = cv2.flip(image, 1) if view >= 4 else image
    turned: Grid = cv2.rotate(mirrored, view % 4 - 1) if view % 4 else mirrored
    return turned


def upright(maps: NDArray[np.float32], grid: Sequence[int], view: int) -> NDArray[np.float32]:
    """Maps [..., cells] of a turned picture, put back over the picture itself."""
    origins = turn(np.arange(maps.shape[-1], dtype=np.int32).reshape(grid), view)
    return maps[..., origins.ravel().argsort()]


def log_mean(logs: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """A node's probability is the sum of its leaves', so the mean of the nodes is what follows from the leaves'."""
    return np.asarray(np.logaddexp.reduce(logs) - np.log(len(logs)), np.float32)
