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
    with np.errstate(all="ignore"):  # `stretch` refuses what isn't finite
        levels = _voi(_modality(levels, header), header)
    if header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE":
        levels = -levels
    # As in any other format, 8 bits keep their scale and more are stretched over the range in use.
    used = np.full(count, header.BitsStored <= 8)
    used[indices] = True
    table = np.zeros(count, np.uint8)
    table[used] = stretch(levels[None, used])[0]
    return np.asarray(table[indices])


def _modality(levels: Levels, header: Dataset) -> Levels:
    if header.get("ModalityLUTSequence"):
        return _look_up(levels, header.ModalityLUTSequence[0], header)
    return levels * float(header.get("RescaleSlope") or 1) + float(header.get("RescaleIntercept") or 0)


def _voi(levels: Levels, header: Dataset) -> Levels:
    if header.get("VOILUTSequence"):
        return _look_up(levels, header.VOILUTSequence[0], header)
    if header.get("WindowCenter") is None or not header.get("WindowWidth"):
        return levels
    centre, width = (float(np.ravel(header[keyword].value)[0]) for keyword in ("WindowCenter", "WindowWidth"))
    if not width > 0:
        raise ValueError(f"WindowWidth is {width}")
    function = header.get("VOILUTFunction")
    if function == "SIGMOID":
        return np.tanh(2 * (levels - centre) / width)
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, max(width - 1, 1e-6)
    return ((levels - centre) / width).clip(-0.5, 0.5)


def _look_up(levels: Levels, item: Dataset, header: Dataset) -> Levels:
    entries, first, _ = item.LUTDescriptor
    entries = entries % 2**16 or 2**16
    table = item.LUTData
    if isinstance(table, bytes):
        word = "<u2" if header.original_encoding[1] else ">u2"
        table = np.frombuffer(table, word if len(table) >= 2 * entries else "u1")
    return np.asarray(np.take(table, np.rint(levels - first).clip(0, entries - 1).astype(int)), np.float64)
