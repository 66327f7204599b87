"""What clinics add to a photograph that says nothing about the lesion. Each function returns a new image."""

import cv2
import numpy as np

from xcad.preprocessing import Pixels

_GENTIAN_VIOLET = np.array([85, 55, 150])


def ink_marks(image: Pixels, random: np.random.Generator) -> Pixels:
    """Dots of a surgical marker around the middle."""
    size = np.array(image.shape[1::-1])
    ink = np.zeros(image.shape[:2], np.float32)
    for angle in random.uniform(0, 2 * np.pi, random.integers(2, 7)):
        centre = size * (0.5 + random.uniform(0.38, 0.5) * np.array([np.cos(angle), np.sin(angle)]))
        axes = size.min() * random.uniform(0.03, 0.09, 2)
        cv2.ellipse(ink, (tuple(centre), tuple(2 * axes), random.uniform(0, 180)), random.uniform(0.6, 0.9), -1)
    return _paint(image, ink, _GENTIAN_VIOLET * random.uniform(0.7, 1.2, 3), softness=0.008)


def ruler(image: Pixels, random: np.random.Generator) -> Pixels:
    """A contact plate's scale, along the top or the bottom."""
    height, width = image.shape[:2]
    ticks = np.zeros((height, width), np.float32)
    base, spacing = random.uniform(0.03, 0.12) * height, random.uniform(0.02, 0.06) * width
    for index, x in enumerate(np.arange(random.uniform(0, 0.3) * width, random.uniform(0.7, 1) * width, spacing)):
        length = height * (0.04 if index % 5 else 0.08)
        cv2.line(ticks, (int(x), int(base)), (int(x), int(base + length)), 0.85, max(1, width // 200))
    return _paint(image, ticks[:: random.choice([1, -1])], np.full(3, 25.0), softness=0.002)


def dark_surround(image: Pixels, random: np.random.Generator) -> Pixels:
    """The dermatoscope's tube, seen by a camera whose frame is larger than the lens."""
    height, width = image.shape[:2]
    outside = np.ones((height, width), np.float32)
    diameter = random.uniform(1.0, 1.3)
    cv2.ellipse(outside, ((width / 2, height / 2), (diameter * width, diameter * height), 0), 0.0, -1)
    return _paint(image, outside, np.full(3, random.uniform(0, 25)), softness=random.uniform(0.003, 0.02))


def compress(image: Pixels, quality: int) -> Pixels:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)[..., ::-1].copy()


def rounded(levels: np.typing.NDArray[np.float64]) -> Pixels:
    return np.asarray(np.rint(levels).clip(0, 255), np.uint8)


def _paint(image: Pixels, cover: np.typing.NDArray[np.float32], colour: np.typing.ArrayLike, softness: float) -> Pixels:
    opacity = cv2.GaussianBlur(np.ascontiguousarray(cover), (0, 0), softness * len(image))
    paint = np.full_like(image, np.asarray(colour, np.uint8))
    return np.asarray(cv2.blendLinear(paint, image, opacity, 1 - opacity), np.uint8)
