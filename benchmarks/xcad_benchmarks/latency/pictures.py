"""What is timed: the user's images, or drawn ones."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from xcad.drawing import draw_lesion
from xcad.preprocessing import Pixels
from xcad_training.samples import read_named

SMALL, LARGE = (600, 450), (6000, 4000)


def drawn_photograph(size: tuple[int, int]) -> Pixels:
    """With a sensor's grain, on which a JPEG decoder spends much of its time."""
    picture = cv2.resize(draw_lesion()[0], size, interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(0).integers(0, 5, (size[1], size[0], 1), np.uint8)
    return np.asarray(cv2.add(picture, grain.repeat(3, axis=2)), np.uint8)


def write_drawn(folder: Path) -> list[Path]:
    paths = [folder / f"drawn-{width}x{height}.jpg" for width, height in (SMALL, LARGE)]
    for path, size in zip(paths, (SMALL, LARGE), strict=True):
        Image.fromarray(drawn_photograph(size)).save(path, quality=92)
    return paths


def group_by_size(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """The smallest size first."""
    groups: dict[tuple[int, ...], list[Path]] = {}
    for path in paths:
        groups.setdefault(read_named(path).shape[:2], []).append(path)
    return {f"{size[1]}×{size[0]}": groups[size] for size in sorted(groups, key=lambda size: size[0] * size[1])}
