"""Frames that hold nothing to judge."""

import cv2

from xcad.preprocessing import Pixels
from xcad.result import Notice

MIN_SIDE = 64

# In grey levels, on a thumbnail, where a sensor's noise has averaged out.
_THUMBNAIL, _MIN_RANGE, _MIN_BRIGHTEST = 32, 6, 24


def objection(image: Pixels, prepared: Pixels) -> Notice | None:
    height, width = image.shape[:2]
    if min(height, width) < MIN_SIDE:
        return Notice("too_small", f"The picture has {width}×{height} pixels; each side needs at least {MIN_SIDE}.")
    channels = cv2.resize(prepared, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA).reshape(-1, 3).T.copy()
    brightest = channels.max(axis=1)
    if brightest.max() < _MIN_BRIGHTEST or (brightest - channels.min(axis=1)).max() < _MIN_RANGE:
        return Notice("blank", "The frame is blank or nearly black. Check the light and the lens, and take it again.")
    return None
