"""What the decoding loop asks of a backend."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from xcad.bundle import Precision

ALIGNMENT = 256  # TensorRT's rule for a tensor's address

Bytes = NDArray[np.uint8]
Program = Callable[[], None]


@dataclass(frozen=True)
class Slot:
    """A tensor's place: at a multiple of ALIGNMENT, in the buffer of that number."""

    buffer: int
    offset: int
    dtype: "np.dtype[Any]"  # JetPack 6's numpy can't subscript it
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, content: Bytes) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, content, self.offset)


@dataclass(frozen=True, eq=False)
class Call:
    """One run of a graph. A list may hold the same call many times."""

    graph: str
    inputs: Mapping[str, Slot]
    outputs: Mapping[str, Slot]
    stop: Slot | None = None  # once this holds zero, the calls after this one change nothing and may be skipped


@dataclass(frozen=True)
class BackendInfo:
    name: str
    precision: Precision
    engines_sha256: str | None = None


class Backend(Protocol):
    """Failures raise BackendError."""

    info: BackendInfo
    concurrent: bool  # whether programs on separate buffers may run at the same time

    def allocate(self, buffer: int, size: int) -> None:
        """Create the buffer of that number, aligned. It lives until `close`."""

    def upload(self, buffer: int, content: Bytes) -> None:
        """Fill the whole buffer."""

    def bind(self, calls: Sequence[Call]) -> Program:
        """Prepare to make these calls, in order, each time that the program is called."""

    def download(self, buffer: int) -> Bytes:
        """A copy of the whole buffer, once everything before has finished."""

    def close(self) -> None: ...
