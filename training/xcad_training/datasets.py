"""The public data sets, read from their official label files. Needs no torch."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from xcad.bundle import digest_of
from xcad.errors import DataError, ImageError
from xcad.images import read_pixels
from xcad.preprocessing import Pixels
from xcad_training.tables import read_table

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Sample:
    data_set: str
    name: str
    label: str  # a leaf's code in the taxonomy
    lesion: str
    split: str
    image: Path
    outline: Path | None
    aspect: float | None = None  # the frame's true width over its height, where files may hold it squashed

    def pixels(self, min_side: int | None = None) -> Pixels:
        return read_named(self.image, min_side)


@dataclass(frozen=True)
class DataSet:
    title: str
    licence: str
    credit: str
    read: Callable[[Path], list[Sample]]


def read_named(path: Path, min_side: int | None = None) -> Pixels:
    try:
        return read_pixels(path, min_side=min_side)
    except ImageError as error:
        raise DataError(f"{path}: {error}") from error


def load_samples(data: Path, names: Iterable[str]) -> list[Sample]:
    """Every split of the named data sets, each from its own folder in `data`. A leak is refused."""
    samples = []
    for name in names:
        if name not in DATA_SETS:
            raise DataError(f"unknown data set {name!r}: choose from {', '.join(DATA_SETS)}")
        if not (data / name).is_dir():
            raise DataError(f"{data} has no folder named {name}: --data takes the folder that holds the data sets")
        samples += DATA_SETS[name].read(data / name)
    seen: dict[str, Sample] = {}
    for sample in samples:
        first = seen.setdefault(sample.lesion, sample)
        if first.split != sample.split:
            raise DataError(
                f"lesion {sample.lesion} is in both {first.split} ({first.name}) and {sample.split} ({sample.name})"
            )
    return samples


def in_split(samples: Iterable[Sample], split: str) -> list[Sample]:
    if chosen := [sample for sample in samples if sample.split == split]:
        return chosen
    raise DataError(f"the data has no images in its {split} split")


def split_digests(samples: Iterable[Sample]) -> dict[str, str]:
    """Identifies each data set's training images, so that a score on another split can be recognised."""
    names: dict[str, list[str]] = {}
    for sample in samples:
        if sample.split == "train":
            names.setdefault(sample.data_set, []).append(sample.name)
    return {data_set: digest_of(sorted(images)) for data_set, images in names.items()}


class _Files:
    """A data set's images and outlines by image id, in any letter case and any depth of subfolder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._images, self._outlines = self._index("images"), self._index("masks")

    def _index(self, subfolder: str) -> dict[str, Path]:
        paths = sorted((self._folder / subfolder).rglob("*"))
        return {path.stem.upper(): path for path in paths if path.suffix.lower() in (".jpg", ".jpeg", ".png")}

    def find(self, name: str) -> tuple[Path, Path | None]:
        if name not in self._images:
            raise DataError(f"{self._folder / 'images'} has no image named {name}")
        return self._images[name], self._outlines.get(f"{name}_SEGMENTATION")


def _by_image(path: Path, *columns: str) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for row in read_table(path, ("image_id", *columns)):
        if rows.setdefault(row["image_id"].upper(), row) != row:
            raise DataError(f"{path} has two different rows for {row['image_id']}")
    return dict(sorted(rows.items()))


def _read_ham10000(folder: Path) -> list[Sample]:
    files, listing = _Files(folder), folder / "splits.csv"
    listed = _by_image(listing, "split") if listing.exists() else None
    samples = []
    for name, row in _by_image(folder / "HAM10000_metadata.csv", "lesion_id", "dx").items():
        lesion = row["lesion_id"].upper()
        split = _split_by_hash(lesion) if listed is None else listed.get(name, {}).get("split", "").lower()
        if split not in SPLITS:
            raise DataError(f"{listing}: expected {name} to be in one of {', '.join(SPLITS)}, got {split!r}")
        samples.append(Sample(folder.name, name, row["dx"].upper(), lesion, split, *files.find(name), aspect=4 / 3))
    return samples


def _split_by_hash(lesion: str) -> str:
    """HAM10000 has no official split: a tenth of the lesions each for validation and test."""
    tenth = int.from_bytes(hashlib.sha256(lesion.encode()).digest()[:4], "big") % 10
    return {0: "val", 1: "test"}.get(tenth, "train")


_ISIC2017_PARTS = {"train": "Training", "val": "Validation", "test": "Test_v2"}
_ISIC2017_LABELS = {(1, 0): "MEL", (0, 1): "BKL", (0, 0): "NV"}
_ISIC2017_COPIES = {"ISIC_0012175", "ISIC_0012271", "ISIC_0012221", "ISIC_0012970"}  # of test and validation images


def _read_isic2017(folder: Path) -> list[Sample]:
    files, samples = _Files(folder), []
    for split, part in _ISIC2017_PARTS.items():
        path = folder / f"ISIC-2017_{part}_Part3_GroundTruth.csv"
        for name, row in _by_image(path, "melanoma", "seborrheic_keratosis").items():
            if split != "train" or name not in _ISIC2017_COPIES:
                samples.append(Sample(folder.name, name, _isic2017_label(path, row), name, split, *files.find(name)))
    return samples


def _isic2017_label(path: Path, row: dict[str, str]) -> str:
    marks = row["melanoma"], row["seborrheic_keratosis"]
    try:
        numbers = tuple(float(mark.replace(",", ".")) for mark in marks)
        return next(label for expected, label in _ISIC2017_LABELS.items() if expected == numbers)
    except (ValueError, StopIteration):
        raise DataError(f"{path}: expected 0s and at most one 1 for {row['image_id']}, got {marks}") from None


DATA_SETS = {
    "ham10000": DataSet(
        "HAM10000",
        "CC BY-NC 4.0",
        "Tschandl, Rosendahl and Kittler, Sci. Data 5, 180161 (2018); © ViDIR Group, Medical University of Vienna; "
        "Codella et al., arXiv:1902.03368; outlines: Tschandl et al., Nature Medicine 26, 1229 (2020)",
        _read_ham10000,
    ),
    "isic2017": DataSet("ISIC 2017", "CC0", "Codella et al., arXiv:1710.05006", _read_isic2017),
}
