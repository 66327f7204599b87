"""Frames that hold nothing to judge."""

from xcad.preprocessing import Pixels
from xcad.result import Notice

MIN_SIDE = 64
_MIN_RANGE = 6  # grey levels between the darkest and the brightest pixel, in the channel where they differ most


def objection(image: Pixels, squashed: Pixels) -> Notice | None:
    height, width = image.shape[:2]
    if min(height, width) < MIN_SIDE:
        return Notice("too_small", f"The picture has {width}×{height} pixels; each side needs at least {MIN_SIDE}.")
    sample = squashed[::4, ::4].reshape(-1, 3).T.copy()
    if (sample.max(axis=1) - sample.min(axis=1)).max() < _MIN_RANGE:
        return Notice("blank", "The frame is blank. Check the light and the lens, and take it again.")
    return None
