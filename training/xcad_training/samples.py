"""One labelled image. Needs no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from xcad.errors import DataError, ImageError
from xcad.images import read_pixels
from xcad.preprocessing import Pixels

LEARNING_SPLITS = ("train", "val")
SPLITS = (*LEARNING_SPLITS, "test")


@dataclass(frozen=True)
class Sample:
    data_set: str
    name: str
    label: str  # a leaf's code or name in the taxonomy
    lesion: str  # or its patient: what must never be in two splits
    split: str
    image: Path
    outline: Path | None = None
    aspect: float | None = None  # the frame's true width over its height, where files may hold it squashed
    findings: tuple[tuple[str, str], ...] = ()  # the (attribute, value) pairs that the data set gives
    biopsied: bool | None = None
    digest: str | None = None  # of the file, in users' own data, where a name identifies nothing
    collection: str = ""  # within a data set that joins several

    def pixels(self, min_side: int | None = None) -> Pixels:
        return read_named(self.image, min_side)


def read_named(path: Path, min_side: int | None = None) -> Pixels:
    try:
        return read_pixels(path, min_side=min_side)
    except ImageError as error:
        raise DataError(f"{path}: {error}") from error


def draw_lot(lesion: str) -> int:
    """A number that looks random and never changes, to split by."""
    return int.from_bytes(hashlib.sha256(lesion.encode()).digest()[:4], "big")
