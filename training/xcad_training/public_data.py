"""The public data sets, read from their official label files. Needs no torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xcad.errors import DataError
from xcad_training.samples import SPLITS, Sample, draw_lot
from xcad_training.tables import read_table


@dataclass(frozen=True)
class DataSet:
    title: str
    licence: str
    credit: str
    read: Callable[[Path], list[Sample]]


class _Files:
    """A data set's images and outlines by image id, in any letter case and any depth of subfolder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._images, self._outlines = self._index("images"), self._index("masks")

    def _index(self, subfolder: str) -> dict[str, Path]:
        paths = sorted((self._folder / subfolder).rglob("*"))
        linked = [path for link in paths if link.is_symlink() for path in sorted(link.rglob("*"))]  # no deeper: circles
        paths = linked + paths
        return {path.stem.upper(): path for path in paths if path.suffix.lower() in (".jpg", ".jpeg", ".png")}

    def find(self, name: str) -> tuple[Path, Path | None]:
        if name not in self._images:
            raise DataError(f"{self._folder / 'images'} has no image named {name}")
        return self._images[name], self._outlines.get(f"{name}_SEGMENTATION")


def _by_image(path: Path, *columns: str, optional: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for row in read_table(path, ("image_id", *columns), optional):
        if rows.setdefault(row["image_id"].upper(), row) != row:
            raise DataError(f"{path} has two different rows for {row['image_id']}")
    return dict(sorted(rows.items()))


def _read_ham10000(folder: Path) -> list[Sample]:
    files, listing = _Files(folder), folder / "splits.csv"
    listed = _by_image(listing, "split") if listing.exists() else None
    samples = []
    for name, row in _by_image(folder / "HAM10000_metadata.csv", "lesion_id", "dx", optional=["dx_type"]).items():
        lesion = row["lesion_id"].upper()
        split = _split_by_hash(lesion) if listed is None else listed.get(name, {}).get("split", "").lower()
        if split not in SPLITS:
            raise DataError(f"{listing}: expected {name} to be in one of {', '.join(SPLITS)}, got {split!r}")
        biopsied = row["dx_type"].lower() == "histo" if row.get("dx_type") else None
        label, paths = row["dx"].upper(), files.find(name)
        samples.append(Sample(folder.name, name, label, lesion, split, *paths, aspect=4 / 3, biopsied=biopsied))
    return samples


def _split_by_hash(lesion: str) -> str:
    """HAM10000 has no official split: a tenth of the lesions each for validation and test."""
    return {0: "val", 1: "test"}.get(draw_lot(lesion) % 10, "train")


_ISIC2017_PARTS = {"train": "Training", "val": "Validation", "test": "Test_v2"}
_ISIC2017_LABELS = {(1, 0): "MEL", (0, 1): "BKL", (0, 0): "NV"}
_ISIC2017_COPIES = {"ISIC_0012175", "ISIC_0012271", "ISIC_0012221", "ISIC_0012970"}  # of test and validation images
_ISIC2017_LATER = "ISIC_0012000"  # the training images before it hold no keratosis; of those after, a quarter are
_STRUCTURES = {
    "pigment_network": "pigment network",
    "negative_network": "negative network",
    "streaks": "streaks",
    "milia_like_cyst": "milia-like cysts",
    "globules": "globules",
}


def _read_isic2017(folder: Path) -> list[Sample]:
    files, structures, samples = _Files(folder), _read_structures(folder / "structures.csv"), []
    for split, part in _ISIC2017_PARTS.items():
        path = folder / f"ISIC-2017_{part}_Part3_GroundTruth.csv"
        for name, row in _by_image(path, "melanoma", "seborrheic_keratosis").items():
            if split != "train" or name not in _ISIC2017_COPIES:
                label, found = _isic2017_label(path, row), structures.get(name, ())
                sample = Sample(folder.name, name, label, name, split, *files.find(name), findings=found)
                samples.append(replace(sample, collection="later" if name >= _ISIC2017_LATER else "earlier"))
    return samples


def _read_structures(path: Path) -> dict[str, tuple[tuple[str, str], ...]]:
    def presence(row: dict[str, str], column: str) -> str:
        if mark := re.fullmatch(r"([01])([.,]0*)?", row[column]):
            return "present" if mark[1] == "1" else "absent"
        raise DataError(f"{path}: expected 0 or 1 for {column} of {row['image_id']}, got {row[column]!r}")

    return {
        name: tuple((attribute, presence(row, column)) for column, attribute in _STRUCTURES.items())
        for name, row in (_by_image(path, *_STRUCTURES) if path.exists() else {}).items()
    }


def _isic2017_label(path: Path, row: dict[str, str]) -> str:
    marks = row["melanoma"], row["seborrheic_keratosis"]
    try:
        numbers = tuple(float(mark.replace(",", ".")) for mark in marks)
        return next(label for expected, label in _ISIC2017_LABELS.items() if expected == numbers)
    except (ValueError, StopIteration):
        raise DataError(f"{path}: expected 0s and at most one 1 for {row['image_id']}, got {marks}") from None


_CBIS_COLUMNS = ("patient_id", "pathology", "cropped_image_file_path")
# From the most suspicious, which is the one that counts where a radiologist gave several. Other terms count as unknown.
_CBIS_FINDINGS = {
    "shape": ("mass_shape", ("irregular", "lobulated", "oval", "round")),
    "margin": ("mass_margins", ("spiculated", "ill-defined", "microlobulated", "obscured", "circumscribed")),
}


def _read_cbis_ddsm(folder: Path) -> list[Sample]:
    files, samples = _Files(folder), []
    for part in ("train", "test"):
        path = folder / f"mass_case_description_{part}_set.csv"
        for row in read_table(path, _CBIS_COLUMNS, [column for column, _ in _CBIS_FINDINGS.values()]):
            name, patient = row["cropped_image_file_path"].split("/")[0].upper(), row["patient_id"].upper()
            split = "val" if part == "train" and draw_lot(patient) % 6 == 0 else part
            label = row["pathology"].upper().removesuffix("_WITHOUT_CALLBACK")
            found = tuple(_cbis_findings(row))
            samples.append(Sample(folder.name, name, label, patient, split, *files.find(name), findings=found))
    return samples


def _cbis_findings(row: dict[str, str]) -> Iterator[tuple[str, str]]:
    for attribute, (column, values) in _CBIS_FINDINGS.items():
        given = [term.replace("_", "-") for term in row.get(column, "").lower().split("-")]
        if value := next((value for value in values if value in given), None):
            yield attribute, value


DATA_SETS = {
    "ham10000": DataSet(
        "HAM10000",
        "CC BY-NC 4.0",
        "Tschandl, Rosendahl and Kittler, Sci. Data 5, 180161 (2018); © ViDIR Group, Medical University of Vienna; "
        "Codella et al., arXiv:1902.03368; outlines: Tschandl et al., Nature Medicine 26, 1229 (2020)",
        _read_ham10000,
    ),
    "isic2017": DataSet(
        "ISIC 2017",
        "CC0; its labels of dermoscopic structures, from ISIC 2018, CC BY-NC 4.0",
        "Codella et al., arXiv:1710.05006; structures: Codella et al., arXiv:1902.03368",
        _read_isic2017,
    ),
    "cbis-ddsm": DataSet(
        "CBIS-DDSM",
        "CC BY 3.0",
        "Lee, Gimenez, Hoogi, Miyake, Gorovoy and Rubin, Sci. Data 4, 170177 (2017); The Cancer Imaging Archive; "
        "crops: Osuala et al., arXiv:2407.12669",
        _read_cbis_ddsm,
    ),
}
