"""Symmetry, border and colours, measured inside a lesion's outline. These rules label the justifier's training data.

Colours are taken in CIELAB after the surrounding skin is brought to one reference colour: otherwise a dermatoscope with
a pink cast makes every nevus pink. The thresholds were set by looking at contact sheets of training images;
no dermatologist checked them.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.preprocessing import Pixels

VALUES = {
    "symmetry": ("symmetric", "asymmetric"),
    "border": ("sharp", "ill-defined"),
    "main colour": ("light brown", "dark brown or black", "pink or red", "grey or blue"),
    "colours": ("uniform", "variegated"),
}

_HEIGHT = 96  # pixels; coarse enough to blur away hairs and pigment lines
_MIN_AREA = 60  # pixels
_REFERENCE_SKIN = np.array([0.84, 0.74, 0.70])  # sRGB
_MIN_VISIBLE_BORDER = 0.5  # the share of the outline that must lie clear of the frame's edge
_DIFFERENT_COLOUR = 10.0  # ΔE
_ASYMMETRIC = 0.33  # the share of the lesion that its mirror image doesn't match
_SHARP = 14.0  # ΔE across the outline
_VARIEGATED = 12.0  # ΔE, root mean square, from the lesion's mean colour

Floats = NDArray[Any]
Region = NDArray[np.bool_]


@dataclass(frozen=True)
class Measurements:
    mismatch: float
    border_contrast: float
    colour_spread: float
    main_colour: str

    @property
    def findings(self) -> dict[str, str]:
        return {
            "symmetry": VALUES["symmetry"][self.mismatch > _ASYMMETRIC],
            "border": VALUES["border"][self.border_contrast < _SHARP],
            "main colour": self.main_colour,
            "colours": VALUES["colours"][self.colour_spread > _VARIEGATED],
        }


def measure(image: Pixels, outline: Pixels, aspect: float | None) -> Measurements | None:
    """None where too little of the lesion or its border is in view. `aspect` undoes a squashed frame."""
    size = (round(_HEIGHT * (aspect or image.shape[1] / image.shape[0])), _HEIGHT)
    small = cv2.medianBlur(cv2.resize(image, size, interpolation=cv2.INTER_AREA), 3)
    lesion = cv2.resize(outline[..., 0], size, interpolation=cv2.INTER_AREA) > 127
    skin = ~lesion & (_depth(~lesion) < 12) & (small.max(axis=2) > 50)  # nearby, and not a dark corner
    if min(lesion.sum(), skin.sum()) < _MIN_AREA:
        return None
    balanced = (small * _REFERENCE_SKIN / np.median(small[skin], axis=0).clip(1)).clip(0, 1).astype(np.float32)
    lab = np.asarray(cv2.cvtColor(balanced, cv2.COLOR_RGB2LAB), np.float32)
    if (contrast := _border_contrast(lab, lesion)) is None:
        return None
    depth = _depth(lesion)
    core = lab[depth >= min(4.0, 0.6 * depth.max())]  # the fading rim would give every lesion a second colour
    spread = np.sqrt(core.var(axis=0).sum())
    return Measurements(_mirror_mismatch(lab, lesion), contrast, float(spread), _main_colour(core))


def _depth(region: Region) -> Floats:
    return np.asarray(cv2.distanceTransform(np.pad(region, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1], np.float32)


def _mirror_mismatch(lab: Floats, lesion: Region) -> float:
    """Fold the lesion along each principal axis; a pixel mismatches if it lands outside, or on another colour."""
    smooth = cv2.GaussianBlur(lab, (0, 0), np.sqrt(lesion.sum()) / 16)
    points = np.argwhere(lesion)
    offsets = points - points.mean(axis=0)
    shares = []
    for axis in np.linalg.eigh(np.cov(offsets.T))[1].T:
        mirrored = np.rint(points - 2 * np.outer(offsets @ axis, axis)).astype(int)
        landing = tuple(mirrored.clip(0, np.array(lesion.shape) - 1).T)
        difference = np.linalg.norm(smooth[lesion] - smooth[landing], axis=1)
        shares.append(np.mean(~lesion[landing] | (difference > _DIFFERENT_COLOUR)))
    return float(np.mean(shares))


def _border_contrast(lab: Floats, lesion: Region) -> float | None:
    """The median, around the outline, of the colour change from three pixels inside it to three outside."""
    signed = cv2.GaussianBlur(_depth(lesion) - _depth(~lesion), (0, 0), 1.5)
    rim = lesion & (_depth(lesion) < 1.2)
    inwards = np.stack([slope[rim] for slope in np.gradient(signed)], axis=1)
    step = 3 * inwards / (np.linalg.norm(inwards, axis=1, keepdims=True) + 1e-6)
    ends = np.rint([np.argwhere(rim) + step, np.argwhere(rim) - step]).astype(int)
    visible = ((ends >= 0) & (ends < lesion.shape)).all(axis=(0, 2))
    if visible.mean() < _MIN_VISIBLE_BORDER:
        return None
    inside, outside = (lab[tuple(end[visible].T)] for end in ends)
    return float(np.median(np.linalg.norm(inside - outside, axis=1)))


def _main_colour(lab: Floats) -> str:
    lightness, red, yellow = lab.T
    hue, chroma = np.degrees(np.arctan2(yellow, red)), np.hypot(red, yellow)
    grey = (lightness > 22) & ((chroma < 10) | (hue < -40))
    pink = (lightness > 25) & (hue < 27) & (red > 9 + (70 - lightness).clip(0) / 3)
    kinds = np.select([grey, pink, lightness < 50], [3, 2, 1], default=0)
    return VALUES["main colour"][np.bincount(kinds).argmax()]
