"""Maps over an image's cells: the model's own, controls that never see the image, and what is measured of them."""

from collections.abc import Sequence

import cv2
import numpy as np

from xcad import Result
from xcad.preprocessing import Pixels
from xcad_benchmarks.metrics import Array

ATTENTION = "Attention, mean along the path"

_BLOB_SPREAD = 0.2  # of the frame's side
_RANDOM_PATCHES = 4  # to a side


def own_maps(result: Result, levels: int) -> dict[str, Array]:
    steps = [step.attention for step in result.path or ()]
    maps = {ATTENTION: np.mean(steps, axis=0)}
    if levels > 1:
        maps |= {"Attention, first decision": steps[0], "Attention, last decision": steps[-1]}
    return maps if result.pointing is None else maps | {"Pointing map": result.pointing}


def centred_blob(grid: Sequence[int]) -> Array:
    rows, columns = (cv2.getGaussianKernel(side, _BLOB_SPREAD * side) for side in grid)
    return np.outer(rows, columns)


def random_map(grid: Sequence[int], random: np.random.Generator) -> Array:
    """Smooth, like the others: hiding scattered cells would add many more edges to the image."""
    coarse = random.standard_normal((_RANDOM_PATCHES, _RANDOM_PATCHES))
    return np.asarray(np.exp(cv2.resize(coarse, tuple(grid[::-1]), interpolation=cv2.INTER_CUBIC)))


def lesion_cover(outline: Pixels, grid: Sequence[int]) -> Array:
    """The share of each cell that is inside the outline."""
    return cv2.resize((outline[..., 0] > 127).astype(np.float32), tuple(grid[::-1]), interpolation=cv2.INTER_AREA)


def share_inside(cells: Array, cover: Array) -> float:
    """A map that is zero everywhere counts as even."""
    return float(np.average(cover, weights=cells if cells.any() else None))


def hide_top_cells(image: Pixels, cells: Array, share: float, random: np.random.Generator) -> Pixels:
    """Paint that share of the cells in the image's mean colour. Ties go by lot, or they would favour a corner."""
    ranked = np.lexsort((random.random(cells.size), -cells.ravel()))
    hidden = np.zeros(cells.shape, np.uint8)
    hidden.flat[ranked[: max(round(share * cells.size), 1)]] = 1
    painted = image.copy()
    painted[cv2.resize(hidden, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0] = cv2.mean(image)[:3]
    return painted
