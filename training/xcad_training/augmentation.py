"""Random changes that leave a diagnosis as it is."""

import math

import cv2
import numpy as np

from xcad.preprocessing import Pixels, squash


def augment(image: Pixels, size: int, random: np.random.Generator) -> Pixels:
    cropped = squash(_crop(image, random), size)
    return _relight(turn(cropped, int(random.integers(8))), random)


def turn(image: Pixels, view: int) -> Pixels:
    """One of the eight flips and quarter turns; view 0 is the image itself."""
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if view >= 4 else image, view % 4))


def _crop(image: Pixels, random: np.random.Generator) -> Pixels:
    area, aspect = random.uniform(0.5, 1), math.exp(random.uniform(-1, 1) * math.log(4 / 3))
    height = round(image.shape[0] * min(1, math.sqrt(area / aspect)))
    width = round(image.shape[1] * min(1, math.sqrt(area * aspect)))
    top, left = random.integers(image.shape[0] - height + 1), random.integers(image.shape[1] - width + 1)
    return image[top : top + height, left : left + width]


def _relight(image: Pixels, random: np.random.Generator) -> Pixels:
    contrast = math.exp(random.uniform(-1, 1) * math.log(1.25))
    gains = random.uniform(0.85, 1.15) * random.uniform(0.97, 1.03, 3)
    mean = image.mean()
    table = ((np.arange(256)[:, None] - mean) * contrast + mean) * gains
    return np.asarray(cv2.LUT(image, np.rint(table).clip(0, 255).astype(np.uint8)[None]), np.uint8)
