"""DICOM, in and out. Only this package's modules need the `dicom` extra: importing the package doesn't."""

import os
from collections.abc import Callable
from typing import Any

from xcad.errors import ImageError
from xcad.extras import needs_extra
from xcad.images import decoding_errors, has_dicom_prefix, open_file

# Our outputs' Manufacturer, and the start of their SeriesDescription: they are known by these when they come back.
MAKER, SERIES_MARK = "xcad", "xcad result"
IDENTIFYING = ("PatientID", "PatientName", "AccessionNumber", "StudyInstanceUID")


def is_dicom(source: str | os.PathLike[str] | bytes) -> bool:
    """Whether the content, whatever its name, is a DICOM file. One that can't be opened is not."""
    try:
        with open_file(source) as file:
            return has_dicom_prefix(file.read(132))
    except (ImageError, OSError):
        return False


def patient_id(source: str | os.PathLike[str] | bytes) -> str | None:
    """None if the file is not DICOM, or names no patient."""
    return _from_header(source, lambda header: str(header.get("PatientID") or "") or None)


def identity(source: str | os.PathLike[str] | bytes) -> str | None:
    """Differs between patients and between studies. None if the file is not DICOM."""
    # Unconverted, since pydicom would warn of an odd value.
    return _from_header(source, lambda header: ascii([header.get_item(k).value for k in IDENTIFYING if k in header]))


def _from_header(source: str | os.PathLike[str] | bytes, take: Callable[[Any], str | None]) -> str | None:
    if not is_dicom(source):
        return None
    with needs_extra("dicom"):
        from xcad.dicom.file import DicomFile
    with open_file(source) as file, decoding_errors():
        return take(DicomFile(file).header)
