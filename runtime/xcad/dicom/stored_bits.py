"""Which bits of a grey pixel are the picture, where the pixels have more or fewer than the header says."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from xcad.errors import ImageError

_SAMPLED_ROWS = 256


def stored_values(values: NDArray[Any], header: Dataset, precision: int) -> NDArray[Any]:
    """`precision` is the compressed stream's, or else the bits allocated.

    The bits above the stored ones may hold an overlay or rubbish, and dropping those makes a picture smoother. If
    following the header makes it rougher, the header is wrong, and bright parts would wrap round to dark.
    """
    if values.ndim != 2:
        return values
    rows = values[:: -(-len(values) // _SAMPLED_ROWS)]
    as_written = rows if rows.dtype.kind == "i" else _lowest_bits(rows, precision, header)
    # A negative value need not repeat its sign in the spare bits, so empty ones contradict nothing.
    has_doubt = precision < header.BitsStored or (rows.astype(np.int64) >> header.BitsStored).any()
    if has_doubt and _roughness(as_written) < _roughness(_lowest_bits(rows, header.BitsStored, header)):
        raise ImageError("the DICOM file's pixels don't fit its BitsStored and PixelRepresentation: export it anew")
    return _lowest_bits(values, header.BitsStored, header)


def _lowest_bits(values: NDArray[Any], count: int, header: Dataset) -> NDArray[Any]:
    size = max(values.itemsize, header.BitsAllocated // 8)
    lowest, spare = values.astype(f"{'i' if header.PixelRepresentation == 1 else 'u'}{size}"), 8 * size - count
    lowest <<= spare
    lowest >>= spare
    return lowest


def _roughness(rows: NDArray[Any]) -> int:
    return int(np.abs(np.diff(rows.astype(np.int64))).sum())
