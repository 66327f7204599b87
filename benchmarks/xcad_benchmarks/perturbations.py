"""Changes to a photograph that leave its true diagnosis as it is."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.preprocessing import Pixels
from xcad_training import artefacts
from xcad_training.artefacts import rounded
from xcad_training.samples import Sample, draw_lot

FLIP, NEGATIVE = "Horizontal flip", "Negative"
JPEG_QUALITIES = (70, 30)
_HUE_DEGREES = 15
ARTEFACTS = {"Ink marks": artefacts.ink_marks, "Ruler": artefacts.ruler, "Dark surround": artefacts.dark_surround}


def perturb(sample: Sample, image: Pixels, grey: bool = False) -> dict[str, Pixels]:
    """A squashed image stays squashed: stretching it back would add a blur to every change."""
    random = np.random.default_rng(draw_lot(sample.name))
    widening = 16 / 9 / (sample.aspect or image.shape[1] / image.shape[0])
    return {
        FLIP: image[:, ::-1],
        "Central 80% crop": _centre(image, 0.8, 0.8),
        "16:9 frame": _centre(image, min(1 / widening, 1), min(widening, 1)),
        **{f"JPEG quality {quality}": artefacts.compress(image, quality) for quality in JPEG_QUALITIES},
        **{name: draw(image, random) for name, draw in ARTEFACTS.items()},
        "Gamma 0.5": rounded(255 * np.sqrt(image / 255)),
        "Glare": rounded((image + 220.0) / 2),
        "Sensor noise": rounded(image + random.normal(0, 6, (*image.shape[:2], 1 if grey else 3))),
        **(_by_another_program(image) if grey else _by_another_camera(image, random)),
    }


def _by_another_program(image: Pixels) -> dict[str, Pixels]:
    """How scans are often prepared."""
    levels = cv2.extractChannel(image, 1)
    return {
        NEGATIVE: 255 - image,
        "CLAHE": np.dstack([cv2.createCLAHE(2, (8, 8)).apply(levels)] * 3),
        "Equalised histogram": np.dstack([cv2.equalizeHist(levels)] * 3),
    }


def _by_another_camera(image: Pixels, random: np.random.Generator) -> dict[str, Pixels]:
    """Export fits its checks on Gaussian blurs and unsharp masks, so these use other filters."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(len(image) / 75) + 1,) * 2)
    return {
        "Half the saturation": _faded(image),
        "Defocus": _filtered(image, disc / disc.sum()),
        "Sharpening": _filtered(image, np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])),
        "Hue shift": _hue_turned(image, int(random.choice([-_HUE_DEGREES, _HUE_DEGREES]))),
        "Uneven light": _unevenly_lit(image),
        "Noise reduction": np.asarray(cv2.bilateralFilter(image, 7, 25, 3), np.uint8),
        "Red and blue swapped": image[..., ::-1],
        "ARGB taken for RGB": np.dstack([np.full_like(image[..., 0], 255), image[..., :2]]),
    }


def _filtered(image: Pixels, kernel: NDArray[Any]) -> Pixels:
    return np.asarray(cv2.filter2D(image, -1, kernel), np.uint8)


def _hue_turned(image: Pixels, degrees: float) -> Pixels:
    turned = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)
    turned[..., 0] = (turned[..., 0] + degrees) % 360
    return rounded(np.asarray(cv2.cvtColor(turned, cv2.COLOR_HSV2RGB), np.float64))


def _unevenly_lit(image: Pixels) -> Pixels:
    """The corners get half the light."""
    down, across = (np.linspace(-1, 1, side) for side in image.shape[:2])
    return rounded(image * (1 - (down[:, None] ** 2 + across**2) / 4)[..., None])


def _faded(image: Pixels) -> Pixels:
    return rounded((image + image.mean(axis=2, keepdims=True)) / 2)


def _centre(image: Pixels, height: float, width: float) -> Pixels:
    """Keep those shares of the sides."""
    top, left = (int(side * (1 - kept) / 2 + 1e-6) for side, kept in zip(image.shape, (height, width), strict=False))
    return image[top : image.shape[0] - top, left : image.shape[1] - left]
