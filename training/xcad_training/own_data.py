"""A user's own images: listed in a CSV file, or sorted into a folder for each class. Needs no torch."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from xcad.batch import passed_over
from xcad.bundle import file_sha256
from xcad.errors import DataError
from xcad.log import logger
from xcad_training.samples import Sample, draw_lot
from xcad_training.tables import read_table

LABELS = "labels.csv"

_HELD_OUT = 0.15  # of each class's lesions or patients, for validation, and as many for test
_DIGEST_LENGTH = 16
_SPLITS = {"train": "train", "training": "train", "val": "val", "validation": "val", "test": "test"}
_ALIASES = {
    **dict.fromkeys(("image_id", "image_name", "file", "filename", "file_name", "path"), "image"),
    **dict.fromkeys(("diagnosis", "dx", "class"), "label"),
    "patient_id": "patient",
    "lesion_id": "lesion",
}


def read_own(path: Path, name: str, unsplit: str | None) -> list[Sample]:
    if path.is_dir():
        path = next((entry for entry in path.iterdir() if entry.name.lower() == LABELS), path)
    samples = _from_folders(path, name) if path.is_dir() else _from_table(path, name)
    samples = [replace(sample, digest=file_sha256(sample.image)[:_DIGEST_LENGTH]) for sample in samples]
    first: dict[str | None, Sample] = {}
    for sample in samples:
        if (other := first.setdefault(sample.digest, sample)).label != sample.label:
            raise DataError(f"{other.name} ({other.label}) and {sample.name} ({sample.label}) are the same picture")
    if all(sample.split for sample in samples):
        return samples
    if any(sample.split for sample in samples):
        blank = next(sample for sample in samples if not sample.split)
        raise DataError(f"{path}: {blank.name} has no split; give every row one, or none")
    splits = _split(samples) if unsplit is None else defaultdict(lambda: unsplit)
    return [replace(sample, split=splits[sample.lesion]) for sample in samples]


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(passed_over(str(folder / part)) for part in parts):
            yield path


def _from_folders(folder: Path, name: str) -> list[Sample]:
    """CLASS/PATIENT/image, or CLASS/image where every image is of another patient."""
    samples, loose = [], 0
    for path in _files(folder):
        label, *rest = (relative := path.relative_to(folder)).parts
        if rest:
            loose += len(rest) == 1
            patient = rest[0] if len(rest) > 1 else relative.as_posix()
            samples.append(Sample(name, relative.as_posix(), label.upper(), patient.upper(), "", path))
    if not samples:
        raise DataError(f"{folder} has neither {LABELS} nor a folder of images for each class")
    if loose:
        logger.warning("Warning: %d images are in no patient's subfolder, so each counts as another patient's.", loose)
    return samples


def _from_table(path: Path, name: str) -> list[Sample]:
    files: dict[str, set[Path]] = defaultdict(set)
    for file in _files(path.parent):
        for key in (file.relative_to(path.parent).as_posix(), file.name, file.stem):
            files[key.casefold()].add(file)
    samples, owners = dict[Path, Sample](), dict[str, str]()
    for row in read_table(path, ("image", "label"), None, _ALIASES):
        image, label = row.pop("image"), row.pop("label").upper()
        patient, lesion, split = (row.pop(column, "") for column in ("patient", "lesion", "split"))
        if not patient and not lesion:
            raise DataError(f"{path}: {image} has no patient or lesion, by which splits are kept apart")
        owner = (patient or lesion).upper()
        if split and split.lower() not in _SPLITS:
            raise DataError(f"{path}: expected {image} to be in train, val or test, got {split!r}")
        file = _find(path, image, files)
        found = tuple((column, value) for column, value in row.items() if value)
        sample = Sample(name, image, label, owner, _SPLITS.get(split.lower(), ""), file, findings=found)
        if samples.setdefault(file, sample) != sample:
            raise DataError(f"{path} has two different rows for {image}")
        # Lesions may be numbered within each patient; one without its patient can't be told from those.
        if lesion and (owners.setdefault(lesion.upper(), patient) == "") != (patient == ""):
            raise DataError(f"{path}: lesion {lesion} has a patient in some rows and none in others")
    return sorted(samples.values(), key=lambda sample: sample.image)


def _find(table: Path, image: str, files: dict[str, set[Path]]) -> Path:
    written = image.replace("\\", "/").removeprefix("./")
    if (exact := table.parent / written).is_file():
        return exact
    found = sorted(files.get(written.casefold(), ()))
    if len(found) != 1:
        several = f"; it could be {' or '.join(str(file.relative_to(table.parent)) for file in found[:2])}"
        raise DataError(f"{table} lists {image}, which is not one file in {table.parent}{several if found else ''}")
    return found[0]


def _split(samples: list[Sample]) -> dict[str, str]:
    """Each patient's split. A patient counts under the rarest of their labels."""
    counts, rarest = Counter(sample.label for sample in samples), dict[str, str]()
    for sample in sorted(samples, key=lambda sample: (counts[sample.label], sample.label)):
        rarest.setdefault(sample.lesion, sample.label)
    splits: dict[str, str] = {}
    for label in counts:
        patients = sorted((patient for patient, own in rarest.items() if own == label), key=draw_lot)
        held = max(round(_HELD_OUT * len(patients)), 1) if len(patients) >= 3 else 0
        splits |= {p: "val" if i < held else "test" if i < 2 * held else "train" for i, p in enumerate(patients)}
    return splits
