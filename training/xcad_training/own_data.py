"""A user's own images: listed in a CSV file, or sorted into a folder for each class. Needs no torch."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from xcad.bundle import file_sha256
from xcad.errors import DataError
from xcad.log import logger
from xcad_training.own_files import Rows, files_in, find_listed
from xcad_training.samples import Sample
from xcad_training.splitting import NOTHING_KNOWN, KnownSplits, deal
from xcad_training.tables import read_table

LABELS = "labels.csv"

_DIGEST_LENGTH = 16
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ALIASES = {
    **dict.fromkeys(("image_id", "image_name", "file", "filename", "file_name", "path"), "image"),
    **dict.fromkeys(("diagnosis", "dx", "class"), "label"),
    "patient_id": "patient",
    "lesion_id": "lesion",
    "split": "split",  # listed, so that two such columns are refused
}


def read_own(path: Path, name: str, unsplit: str | None, known: KnownSplits = NOTHING_KNOWN) -> list[Sample]:
    if path.is_dir():
        path = next((entry for entry in path.iterdir() if entry.name.lower() == LABELS), path)
    samples = _from_folders(path, name) if path.is_dir() else _from_table(path, name, unsplit is None)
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
    splits = deal(samples, known) if unsplit is None else defaultdict(lambda: unsplit)
    return [replace(sample, split=splits[sample.lesion]) for sample in samples]


def _from_folders(folder: Path, name: str) -> list[Sample]:
    """CLASS/PATIENT/image, or CLASS/image where every image is of another patient."""
    samples, unlabelled, loose = [], [], 0
    for path in files_in(folder):
        label, *rest = (relative := path.relative_to(folder)).parts
        if rest:
            loose += len(rest) == 1
            patient = rest[0] if len(rest) > 1 else relative.as_posix()
            samples.append(Sample(name, relative.as_posix(), label.upper(), patient.upper(), "", path))
        else:
            unlabelled.append(path)
    for link in folder.rglob("*"):
        if link.is_symlink() and link.is_dir():
            logger.warning("Warning: %s is a link to a folder, so its images are left out.", link)
    if not samples:
        raise DataError(f"{folder} has neither {LABELS} nor a folder of images for each class")
    if unlabelled:
        logger.warning(
            "Warning: %d files, such as %s, are in no class's folder, and are left out.", len(unlabelled), unlabelled[0]
        )
    if loose:
        logger.warning("Warning: %d images are in no patient's subfolder, so each counts as another patient's.", loose)
    return samples


def _from_table(path: Path, name: str, needs_patients: bool) -> list[Sample]:
    rows = read_table(path, ("image", "label"), None, _ALIASES)
    files = find_listed(path, rows)
    if needs_patients:
        _warn_of_overlooked_columns(path, rows)
    several_splits = len({_SPLITS.get(row.get("split", "").lower()) for row in rows} - {None}) > 1
    samples, owners = dict[Path, Sample](), dict[str, str]()
    for row, file in zip(rows, files, strict=True):
        image, label = row.pop("image"), row.pop("label").upper()
        patient, lesion, split = (row.pop(column, "") for column in ("patient", "lesion", "split"))
        if not patient and not lesion and (needs_patients or several_splits):
            raise DataError(f"{path}: {image} has no patient or lesion, by which splits are kept apart")
        owner = (patient or lesion or image).upper()
        if split and split.lower() not in _SPLITS:
            raise DataError(f"{path}: expected {image} to be in train, val or test, got {split!r}")
        found = tuple((column, value) for column, value in row.items() if value)
        sample = Sample(name, image, label, owner, _SPLITS.get(split.lower(), ""), file, findings=found)
        if samples.setdefault(file, sample) != sample:
            raise DataError(f"{path} has two different rows for {image}")
        # Lesions may be numbered within each patient; one without its patient can't be told from those.
        if lesion and (owners.setdefault(lesion.upper(), patient) == "") != (patient == ""):
            raise DataError(f"{path}: lesion {lesion} has a patient in some rows and none in others")
    return sorted(samples.values(), key=lambda sample: sample.image)


def _warn_of_overlooked_columns(path: Path, rows: Rows) -> None:
    others = [column for column in rows[0] if column not in _ALIASES.values()]
    if "lesion" in rows[0] and "patient" not in rows[0]:
        hint = f" If one of {', '.join(others)} names the patient, head it `patient`." if others else ""
        logger.warning(
            "Warning: %s has no patient column, so a patient's lesions may be in several splits.%s", path, hint
        )
    for column in () if "split" in rows[0] else others:
        if all(row[column].lower() in _SPLITS for row in rows):
            logger.warning(
                "Warning: %s: xcad makes its own split. To use the column %s, head it `split`.", path, column
            )
