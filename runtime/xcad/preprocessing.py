"""From an RGB picture to the encoder's input. Training and inference both call `Preprocessing.apply`."""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_LEVELS = np.arange(256, dtype=np.float64)
# Bilinear sampling reads every source pixel, so fine stripes can't alias, while it shrinks by no more than this.
_MAX_BILINEAR_SHRINK = 1.5
_MAX_DECODING_MARGIN = 224  # pixels; at 256 it still lets a 24-megapixel JPEG be decoded at an eighth
_CLIPPED = 0.005
_UNIT = 32  # levels; in this unit even their 32nd powers fit float32


@dataclass(frozen=True)
class Preprocessing:
    size: int
    shades_of_gray: float | None  # the Minkowski norm's p, or None to leave the colours alone
    stretch_contrast: bool = False

    def apply(self, image: Pixels) -> Pixels:
        """Squash the whole frame to size×size, then normalise its contrast and colours."""
        return self.normalise(squash(image, self.size))

    def normalise(self, square: Pixels) -> Pixels:
        square = stretch_contrast(square) if self.stretch_contrast else square
        return square if self.shades_of_gray is None else shades_of_gray(square, self.shades_of_gray)

    @property
    def decode_size(self) -> int:
        """The shortest side worth decoding: detail beyond it doesn't survive `apply`."""
        return self.size + min(self.size, _MAX_DECODING_MARGIN)


def squash(image: Pixels, size: int) -> Pixels:
    """Resize by way of a whole multiple of `size`: OpenCV averages whole blocks three times as fast as others."""
    height, width = (size * math.ceil(side / size / _MAX_BILINEAR_SHRINK) for side in image.shape[:2])
    multiple = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(multiple, (size, size), interpolation=cv2.INTER_AREA), dtype=np.uint8)


def stretch_contrast(image: Pixels) -> Pixels:
    """Spread the levels over the whole range. A few specks, such as calcifications, may clip."""
    below = cv2.calcHist([image.reshape(len(image), -1)], [0], None, [256], [0, 256]).cumsum() / image.size
    low, high = np.searchsorted(below, [_CLIPPED, 1 - _CLIPPED])
    table = np.rint((_LEVELS - low) * 255 / max(high - low, 1)).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.LUT(image, table), dtype=np.uint8)


def shades_of_gray(image: Pixels, power: float) -> Pixels:
    """Scale each channel so that the estimated illuminant becomes grey (Finlayson and Trezzi 2004)."""
    means = cv2.mean(cv2.LUT(image, _powers(power)))[:3]
    # A black channel says nothing about the light.
    red, green, blue = [max(_UNIT * mean ** (1 / power), 1) for mean in means]
    grey = math.hypot(red, green, blue) / math.sqrt(3)
    gains = np.array([[grey / red, 0, 0], [0, grey / green, 0], [0, 0, grey / blue]])
    return np.asarray(cv2.transform(image, gains), dtype=np.uint8)


@functools.lru_cache
def _powers(power: float) -> NDArray[np.float32]:
    return ((_LEVELS / _UNIT) ** power).astype(np.float32)
