"""Changes to a photograph that leave its true diagnosis as it is."""

import numpy as np

from xcad.preprocessing import Pixels
from xcad_training import artefacts
from xcad_training.samples import Sample, draw_lot

FLIP = "Horizontal flip"
JPEG_QUALITIES = (70, 30)
ARTEFACTS = {"Ink marks": artefacts.ink_marks, "Ruler": artefacts.ruler, "Dark surround": artefacts.dark_surround}


def perturb(sample: Sample, image: Pixels) -> dict[str, Pixels]:
    """A squashed image stays squashed: stretching it back would add a blur to every change."""
    random = np.random.default_rng(draw_lot(sample.name))
    widening = 16 / 9 / (sample.aspect or image.shape[1] / image.shape[0])
    return {
        FLIP: image[:, ::-1],
        "Central 80% crop": _centre(image, 0.8, 0.8),
        "16:9 frame": _centre(image, min(1 / widening, 1), min(widening, 1)),
        **{f"JPEG quality {quality}": artefacts.compress(image, quality) for quality in JPEG_QUALITIES},
        **{name: draw(image, random) for name, draw in ARTEFACTS.items()},
    }


def _centre(image: Pixels, height: float, width: float) -> Pixels:
    """Keep those shares of the sides."""
    top, left = (int(side * (1 - kept) / 2 + 1e-6) for side, kept in zip(image.shape, (height, width), strict=False))
    return image[top : image.shape[0] - top, left : image.shape[1] - left]
