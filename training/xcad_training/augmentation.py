"""Random changes that leave a diagnosis as it is. The lesion's outline rides along as a fourth channel."""

import math
from typing import TYPE_CHECKING

import cv2
import numpy as np

from xcad.preprocessing import Pixels, squash
from xcad.views import turn
from xcad_training import artefacts

if TYPE_CHECKING:  # xcad-bench imports this, and a plain install may have no pydantic
    from xcad_training.recipe import Augmentation

LUMA = np.array([0.299, 0.587, 0.114])


def augment(image: Pixels, size: int, options: "Augmentation", random: np.random.Generator) -> tuple[Pixels, Pixels]:
    """[side, side, 4] to the picture and its outline, both at `size`."""
    framed = turn(squash(_reframe(image, options, random), size), int(random.integers(8)))
    picture = np.asarray(cv2.cvtColor(framed, cv2.COLOR_RGBA2RGB), np.uint8)
    for draw in (artefacts.ink_marks, artefacts.ruler, artefacts.dark_surround):
        if random.random() < options.artefacts:
            picture = draw(picture, random)
    picture = _relight(picture, options, random)
    if options.sharpness and random.random() < options.sharpness:
        picture = _refocus(picture, random)
    if random.random() < options.compression:
        picture = artefacts.compress(picture, int(random.integers(40, 95)))
    if random.random() < options.erasing:
        _erase_patch(picture, random)
    return picture, framed[..., 3]


def _reframe(image: Pixels, options: "Augmentation", random: np.random.Generator) -> Pixels:
    """A crop, perhaps at an angle. Whatever it takes from beyond the frame is mirrored in."""
    side = len(image)
    area, aspect = random.uniform(*options.area), math.exp(random.uniform(-1, 1) * math.log(4 / 3))
    extent = np.rint(side * np.sqrt([area * aspect, area / aspect]))
    corner = np.rint((side - extent) * random.random(2))  # whole pixels, so that an upright crop isn't blurred
    angle = random.uniform(-45, 45) if random.random() < options.rotation else 0
    matrix = cv2.getRotationMatrix2D(tuple(corner + extent / 2), angle, 1)
    matrix[:, 2] -= corner
    return np.asarray(
        cv2.warpAffine(image, matrix, extent.astype(int).tolist(), borderMode=cv2.BORDER_REFLECT), np.uint8
    )


def _relight(image: Pixels, options: "Augmentation", random: np.random.Generator) -> Pixels:
    contrast, saturation = np.exp(random.uniform(-1, 1, 2) * math.log(1.25))
    gains = random.uniform(0.85, 1.15) * (1 + random.uniform(-1, 1, 3) * options.tint)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    offset = np.full((3, 1), (1 - contrast) * np.mean(cv2.mean(image)[:3]))
    return np.asarray(cv2.transform(image, gains[:, None] * np.hstack([mixing, offset])), np.uint8)


def _refocus(image: Pixels, random: np.random.Generator) -> Pixels:
    detail = random.uniform(0.2, 1.8)
    return np.asarray(cv2.addWeighted(image, detail, cv2.GaussianBlur(image, (5, 5), 1), 1 - detail, 0), np.uint8)


def _erase_patch(image: Pixels, random: np.random.Generator) -> None:
    height, width = (random.uniform(0.15, 0.35, 2) * len(image)).astype(int)
    top, left = random.integers(len(image) - height), random.integers(len(image) - width)
    image[top : top + height, left : left + width] = cv2.mean(image)[:3]
