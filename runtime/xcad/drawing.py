"""Synthetic lesions, for the example, the known-answer check and benchmarks. They show no real patient or disease."""

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.preprocessing import Pixels

_SKIN = np.array([222, 178, 165], np.float32)
_BROWN = (128, 78, 52)


def draw_lesion(
    seed: int = 0, size: tuple[int, int] = (600, 450), colour: tuple[int, int, int] = _BROWN
) -> tuple[Pixels, Pixels]:
    """An RGB picture of `size` (width, height), and the lesion's outline as a black and white mask."""
    random = np.random.default_rng(seed)
    width, height = size

    def clouds(cells: int) -> NDArray[np.float32]:
        coarse = random.standard_normal((cells, cells * 4 // 3)).astype(np.float32)
        return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.float32)

    y, x = np.mgrid[-1 : 1 : height * 1j, -4 / 3 : 4 / 3 : width * 1j].astype(np.float32)
    centre, radii = random.uniform(-0.12, 0.12, 2), random.uniform(0.45, 0.75, 2)
    radius = np.hypot((x - centre[0]) / radii[0], (y - centre[1]) / radii[1])
    radius += random.uniform(0.02, 0.14) * clouds(6) + 0.03 * clouds(30)
    cover = ((1 - radius) / random.uniform(0.1, 0.6) + 0.5).clip(0, 1)
    network = np.exp(-((clouds(66) / 0.4) ** 2))  # thin lines where the noise crosses zero
    pigment = cover * (0.75 + random.uniform(0.03, 0.3) * clouds(7) + 0.35 * network).clip(0.2)
    skin = _SKIN * (1 + 0.012 * clouds(10) + 0.012 * clouds(110) - 0.05 * (x**2 + y**2))[..., None]
    picture = skin * (np.array(colour) / _SKIN) ** pigment[..., None]
    return picture.clip(0, 255).astype(np.uint8), np.where(radius < 1, 255, 0).astype(np.uint8)
