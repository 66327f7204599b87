"""Whether an attention map lies in separate islands, as it does on two lesions."""

import cv2
import numpy as np
from numpy.typing import NDArray

_WATER_LINES = (0.1, 0.3)  # shares of the peak: the low one finds a faint lesion, and the high one parts two near ones
_MIN_ISLAND = 0.004  # above the line, as a share of a map that is as high as its peak everywhere


def is_split(attention: NDArray[np.float32]) -> bool:
    """Whether, above some line, both the peak's island and the rest of the map hold enough weight."""
    _, peak, _, top = cv2.minMaxLoc(attention)
    least = _MIN_ISLAND * peak * attention.size
    for line in _WATER_LINES:
        land = np.maximum(attention - np.float32(line * peak), 0)
        whole = cv2.norm(land, cv2.NORM_L1)
        cv2.floodFill(land, None, top, (0,), (0.9999 * (1 - line) * peak,), (peak,), cv2.FLOODFILL_FIXED_RANGE | 4)
        rest = cv2.norm(land, cv2.NORM_L1)
        if min(rest, whole - rest) > least:
            return True
    return False
