"""Changes to a photograph that leave its true diagnosis as it is."""

import numpy as np
from numpy.typing import NDArray

from xcad.preprocessing import Pixels
from xcad_training import artefacts
from xcad_training.samples import Sample, draw_lot

FLIP, NEGATIVE = "Horizontal flip", "Negative"
JPEG_QUALITIES = (70, 30)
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
        "Gamma 0.5": _rounded(255 * np.sqrt(image / 255)),
        "Glare": _rounded((image + 220.0) / 2),
        "Sensor noise": _rounded(image + random.normal(0, 6, (*image.shape[:2], 1 if grey else 3))),
        **({NEGATIVE: 255 - image} if grey else {"Half the saturation": _faded(image)}),
    }


def _faded(image: Pixels) -> Pixels:
    return _rounded((image + image.mean(axis=2, keepdims=True)) / 2)


def _rounded(levels: NDArray[np.float64]) -> Pixels:
    return np.asarray(np.rint(levels).clip(0, 255), np.uint8)


def _centre(image: Pixels, height: float, width: float) -> Pixels:
    """Keep those shares of the sides."""
    top, left = (int(side * (1 - kept) / 2 + 1e-6) for side, kept in zip(image.shape, (height, width), strict=False))
    return image[top : image.shape[0] - top, left : image.shape[1] - left]
