"""Whether a picture is one that the model can judge."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad import notices
from xcad.bundle import Bundle
from xcad.islands import is_split
from xcad.preprocessing import Pixels
from xcad.result import Notice

MIN_SIDE = 64
WHITENING = "suitability.npy"  # the training images' mean summary, then the rows that whiten a summary
GREY, COLOURED = 0.75, 2.0  # colourfulness under the one is surely none, and over the other surely some

# In grey levels, on a thumbnail, where a sensor's noise has averaged out.
_THUMBNAIL, _MIN_RANGE, _MIN_BRIGHTEST = 32, 6, 24
_FULL = 240  # a clipped or an alpha channel stays above this level
_BLACK = 32  # a mask is darker than this level, even after JPEG
_TWO_FRAMES = 2  # the ratio of the sides that two pictures side by side have at least; a camera's is up to 16:9
_FLAWS = ("negatives", "haze", "blur", "grain", "fading", "swapped_channels")  # the limits may hold an axis for each

Judgement = tuple[Notice | None, list[Notice]]  # the reason to refuse, if any, and the doubts


class Frame(NamedTuple):
    """All that a judgement needs of the whole picture. It shares no memory with it."""

    thumbnail: Pixels
    corners: bytes  # the levels just inside them, since a hairline border doesn't count
    elongation: float

    @classmethod
    def of(cls, image: "Pixels | Frame") -> "Frame":
        if isinstance(image, Frame):
            return image
        height, width = image.shape[:2]
        down, across = height // (2 * _THUMBNAIL), width // (2 * _THUMBNAIL)
        corners = image[down :: max(height - 1 - 2 * down, 1), across :: max(width - 1 - 2 * across, 1)]
        return cls(_thumbnail(image), corners.tobytes(), max(height, width) / min(height, width))


def _thumbnail(image: Pixels) -> Pixels:
    return np.asarray(cv2.resize(image, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_LINEAR), np.uint8)


class Look(NamedTuple):
    """What preprocessing would hide from the encoder, or the encoder from us."""

    colourfulness: float
    brightness: float  # of the brighter parts, so that a dark surround or lesion doesn't count
    washed_out: float  # a share of the frame
    sharpness: float


def look_at(image: Pixels, prepared: Pixels) -> Look:
    """`image` is the picture, or its frame's thumbnail."""
    points = _thumbnail(image).reshape(-1, 3).T.copy()
    highest, lowest = points.max(axis=0), points.min(axis=0)
    brightness = np.partition(highest, (rank := highest.size * 4 // 5))[rank]
    green = cv2.extractChannel(prepared, 1)
    sharpness = cv2.norm(cv2.Laplacian(green, cv2.CV_16S), cv2.NORM_L1) / max(cv2.norm(green, cv2.NORM_L1), 1)
    washed_out = np.count_nonzero(lowest >= 250) / lowest.size
    return Look(cv2.norm(highest, lowest, cv2.NORM_L1) / lowest.size, float(brightness), float(washed_out), sharpness)


def is_masked(image: Pixels | Frame, look: Look) -> bool:
    """Whether all four corners are black in a picture that is not."""
    return max(Frame.of(image).corners) < min(_BLACK, look.brightness / 2)


def has_full_channel(image: Pixels | Frame) -> bool:
    """Colour normalisation would pass such a channel off as a sound one."""
    levels = cv2.blur(Frame.of(image).thumbnail, (3, 3)).tobytes()  # JPEG leaves dips at edges
    return any(all(level >= _FULL for level in levels[first::3]) for first in range(3))


def tamed(summary: NDArray[np.float32]) -> NDArray[np.float32]:
    """Square roots, on which bundles before format 4 were fitted."""
    return np.asarray(np.copysign(np.sqrt(np.abs(summary)), summary), np.float32)


def direction(summary: NDArray[np.float32]) -> NDArray[np.float32]:
    """Cube roots, which are nearer to normal than mean activations are, at unit length.

    Without that, a picture that hardly excites the network is near to everything.
    """
    roots = np.cbrt(summary, dtype=np.float32)
    return np.asarray(roots / (cv2.norm(roots) or 1), np.float32)


def distance(
    whitening: NDArray[np.float32],
    summary: NDArray[np.float32],
    fitted_on: Callable[[NDArray[np.float32]], NDArray[np.float32]] = tamed,
) -> float:
    """Mahalanobis's, from the training images."""
    return _whitened_length(whitening, fitted_on(summary))


def _whitened_length(whitening: NDArray[np.float32], point: NDArray[np.float32]) -> float:
    """By einsum, since a product would wake BLAS's threads."""
    return cv2.norm(np.einsum("ij,j", whitening[1:], point - whitening[0]))


class Axis:
    """It leads from the training images to copies with some flaw. Without a fit, no picture has the flaw."""

    def __init__(self, fit: Mapping[str, Any] | None) -> None:
        self._fit, self._weights = fit, np.array(fit["axis"] if fit else (), np.float32)

    def verdict(self, summary: NDArray[np.float32]) -> Literal["sure", "likely"] | None:
        return self.verdict_on_direction(direction(summary))

    def verdict_on_direction(self, heading: NDArray[np.float32]) -> Literal["sure", "likely"] | None:
        if self._fit is None:
            return None
        far = np.einsum("i,i", self._weights, heading)
        return "sure" if far > self._fit["sure"] else "likely" if far > self._fit["likely"] else None


def objection(image: Pixels, prepared: Pixels) -> Notice | None:
    """Why there is nothing to judge, for any model."""
    height, width = image.shape[:2]
    if min(height, width) < MIN_SIDE:
        return Notice("too_small", f"The picture has {width}×{height} pixels; each side needs at least {MIN_SIDE}.")
    middle = prepared[len(prepared) // 2 :][: math.ceil(len(prepared) / _THUMBNAIL)]
    if _is_blank(middle, rows=1) and _is_blank(prepared, _THUMBNAIL):  # the thumbnail's middle row mostly settles it
        return notices.BLANK
    return None


def _is_blank(image: Pixels, rows: int) -> bool:
    levels = cv2.resize(image, (_THUMBNAIL, rows), interpolation=cv2.INTER_AREA).tobytes()
    channels = [levels[first::3] for first in range(3)]
    return max(levels) < _MIN_BRIGHTEST or all(max(channel) - min(channel) < _MIN_RANGE for channel in channels)


class Suitability:
    """One model's limits, as export fitted them."""

    def __init__(self, bundle: Bundle) -> None:
        self._limits, self._grid = bundle.manifest["suitability"], bundle.grid
        self._whitening = np.load(bundle.file(WHITENING), allow_pickle=False)
        self._axes = {flaw: Axis(self._limits.get(flaw)) for flaw in _FLAWS}
        self._reworded = notices.FOR_SCANS if self._limits["colours"] == "grey" else {}

    def judge(self, look: Look, summary: NDArray[np.float32], image: Pixels | Frame | None = None) -> Judgement:
        """Without the `image`, its shape, any mask and a full channel go unnoticed."""
        limits, heading = self._limits, direction(summary)
        far = _whitened_length(self._whitening, heading if limits.get("by_direction", False) else tamed(summary))
        frame = None if image is None else Frame.of(image)
        flaws = {flaw: axis.verdict_on_direction(heading) for flaw, axis in self._axes.items()}
        refusals = (
            (notices.GREY, limits["colours"] == "colour" and look.colourfulness < GREY),
            (notices.COLOURED, limits["colours"] == "grey" and look.colourfulness > COLOURED),
            (notices.MIXED_UP, flaws["swapped_channels"] == "sure"),
            (notices.FOREIGN, far > limits["foreign"]),
            (notices.FULL_CHANNEL, limits.get("full_channels_are_rare", False) and frame and has_full_channel(frame)),
            (notices.NEGATIVE, flaws["negatives"] == "sure"),
        )
        doubts = (
            (notices.DARK, look.brightness < limits["brightness"]),  # exposure first, since it often brings the others
            (notices.BRIGHT, look.washed_out > limits["washed_out"]),
            (notices.BLURRED, look.sharpness < limits["sharpness"] or flaws["blur"]),
            (notices.HAZY, flaws["haze"]),
            (notices.GRAINY, flaws["grain"]),
            (notices.FADED, flaws["fading"]),
            (notices.MASKED, limits.get("masks_are_rare", False) and frame is not None and is_masked(frame, look)),
            (notices.ELONGATED, frame is not None and frame.elongation >= _TWO_FRAMES),
            (notices.MAYBE_NEGATIVE, flaws["negatives"] == "likely"),
            (notices.MAYBE_SWAPPED, flaws["swapped_channels"] == "likely"),
            (notices.UNUSUAL, limits["unusual"] < far <= limits["foreign"]),
        )
        return next(self._told(refusals), None), list(self._told(doubts))

    def _told(self, checks: Iterable[tuple[Notice, object]]) -> Iterator[Notice]:
        return (self._reworded.get(notice, notice) for notice, holds in checks if holds)

    def doubt_attention(self, attention: NDArray[np.float32]) -> list[Notice]:
        """The first decision's map is the one that every image has, whatever its path."""
        watched = self._limits.get("split_attention_is_rare", False)
        return [notices.SEVERAL] if watched and is_split(attention[0, 0].reshape(self._grid)) else []
