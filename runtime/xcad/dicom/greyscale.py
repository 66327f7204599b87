"""DICOM's greyscale pipeline (PS3.3, C.11): modality LUT, VOI LUT or window, inversion.

It is run on the list of possible values, not on the picture, which then needs one look-up and no floats.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from xcad.colour import stretch
from xcad.preprocessing import Pixels

Levels = NDArray[np.float64]


def to_grey(frame: NDArray[Any], header: Dataset) -> Pixels:
    count = 2**header.BitsStored
    levels = np.arange(count, dtype=np.float64)
    if header.PixelRepresentation == 1:
        levels[count // 2 :] -= count
        indices = frame.astype(np.uint16) & np.uint16(count - 1)
    else:
        indices = np.minimum(frame.astype(np.uint16), count - 1)  # lossy compression can overshoot
    padding = _is_padding(levels, header)
    with np.errstate(all="ignore"):  # `stretch` refuses what isn't finite
        levels = _modality(levels, _group(header, "PixelValueTransformationSequence"), header)
        levels = _voi(levels, _group(header, "FrameVOILUTSequence"), header)
    if header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE":
        levels = -levels
    # As in any other format, 8 bits keep their scale and more are stretched over the range in use.
    used = np.full(count, header.BitsStored <= 8)
    used[indices] = True
    if header.BitsStored > 8 and (used & ~padding).any():
        used &= ~padding
    table = np.zeros(count, np.uint8)
    table[used] = stretch(levels[None, used])[0]
    return np.asarray(table[indices])


def _is_padding(levels: Levels, header: Dataset) -> NDArray[np.bool_]:
    """The values that only fill the frame. They may lie far from the picture's, and would flatten it."""
    ends = [header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not (given := [_signed(end, levels) for end in ends if isinstance(end, int)]):
        return np.zeros(len(levels), bool)
    return (min(given) <= levels) & (levels <= max(given))


def _signed(value: int, levels: Levels) -> int:
    """A value is signed if the levels can be negative, which a file with implicit VRs leaves unsaid."""
    return value - 2**16 if value >= 2**15 and levels.min() < 0 else value


def _group(header: Dataset, keyword: str) -> Dataset:
    """An enhanced image keeps these attributes in a functional group, and any other in the header itself."""
    groups = (header.get(f"{kind}FunctionalGroupsSequence") for kind in ("PerFrame", "Shared"))
    return next((group[0][keyword][0] for group in groups if group and group[0].get(keyword)), header)


def _modality(levels: Levels, group: Dataset, header: Dataset) -> Levels:
    if any(group.get("ModalityLUTSequence") or ()):  # an anonymiser may leave an empty item
        return _look_up(levels, group.ModalityLUTSequence[0], header)
    return levels * float(group.get("RescaleSlope") or 1) + float(group.get("RescaleIntercept") or 0)


def _voi(levels: Levels, group: Dataset, header: Dataset) -> Levels:
    if any(group.get("VOILUTSequence") or ()):
        return _look_up(levels, group.VOILUTSequence[0], header)
    if group.get("WindowCenter") is None or not group.get("WindowWidth"):
        return levels
    centre, width = (float(np.ravel(group[keyword].value)[0]) for keyword in ("WindowCenter", "WindowWidth"))
    if not width > 0:
        raise ValueError(f"WindowWidth is {width}")
    function = group.get("VOILUTFunction")
    if function == "SIGMOID":
        return np.tanh(2 * (levels - centre) / width)
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, max(width - 1, 1e-6)
    return ((levels - centre) / width).clip(-0.5, 0.5)


def _look_up(levels: Levels, item: Dataset, header: Dataset) -> Levels:
    entries, first, _ = item.LUTDescriptor
    entries, first = entries % 2**16 or 2**16, _signed(first, levels)
    table = item.LUTData
    if isinstance(table, bytes):
        word = "<u2" if header.original_encoding[1] else ">u2"
        table = np.frombuffer(table, word if len(table) >= 2 * entries else "u1")
    return np.asarray(np.take(table, np.rint(levels - first).clip(0, entries - 1).astype(int)), np.float64)
