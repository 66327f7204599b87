"""DICOM, in and out. Only this package's modules need the `dicom` extra: importing the package doesn't."""

import io
import os
from typing import IO

from xcad.errors import ImageError
from xcad.extras import needs_extra

Source = str | os.PathLike[str] | bytes


def is_dicom(source: Source) -> bool:
    """Whether the content, whatever its name, is a DICOM file. One that can't be read is not."""
    if not isinstance(source, bytes) and not os.path.isfile(source):  # opening a pipe would wait for ever
        return False
    try:
        with _open(source) as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def patient_id(source: Source) -> str | None:
    """None if the file is not DICOM, or names no patient."""
    if not is_dicom(source):
        return None
    with needs_extra("dicom"):
        import pydicom
    try:
        with _open(source) as file:
            return str(pydicom.dcmread(file, stop_before_pixels=True).get("PatientID") or "") or None
    except Exception as error:
        raise ImageError(f"the image is truncated or damaged ({error})", "damaged_image") from error


def _open(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")
