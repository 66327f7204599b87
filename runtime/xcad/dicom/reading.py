"""A DICOM file as a picture."""

from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.pixels.processing import apply_color_lut

from xcad.colour import to_eight_bits
from xcad.dicom import MAKER, SERIES_MARK
from xcad.dicom.file import DicomFile
from xcad.dicom.frames import decode_frame
from xcad.dicom.greyscale import to_grey
from xcad.errors import ImageError, own_output
from xcad.images import RAW_MARK, check_pixels

_REQUIRED = ("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "BitsAllocated", "BitsStored")


def decode_dicom(file: IO[bytes], min_side: int | None) -> Image.Image:
    dicom = DicomFile(file)
    _check(dicom)
    frame, space, profile = decode_frame(dicom, min_side)
    image = Image.fromarray(_displayed(frame, space, dicom))
    places = [dicom.header, *(dicom.header.get("OpticalPathSequence") or ())]
    image.info["icc_profile"] = next(filter(None, (place.get("ICCProfile") for place in places)), profile)
    if "PROCESSING" in str(dicom.header.get("PresentationIntentType")).upper():
        image.info.update([RAW_MARK])
    return image


def _check(dicom: DicomFile) -> None:
    header = dicom.header
    if _is_own_output(header):
        raise own_output()
    if not dicom.has_pixels:
        message = "the DICOM file has no pixel data: it is a report, a directory or the like, or it is truncated"
        raise ImageError(message, "not_an_image")
    if missing := [keyword for keyword in _REQUIRED if not header.get(keyword)]:
        raise ValueError(f"its header lacks {', '.join(missing)}")
    check_pixels(header.Columns, header.Rows)
    if (frames := int(header.get("NumberOfFrames") or 1)) != 1:
        raise ImageError(f"the DICOM file has {frames} frames: export the one to diagnose")
    if header.BitsAllocated not in (8, 16) or header.BitsStored > header.BitsAllocated:
        raise ImageError(f"DICOM with {header.BitsStored} of {header.BitsAllocated} bits is not read: use 8 or 16")
    if header.BitsStored <= (header.get("HighBit") or 0) < header.BitsAllocated:
        raise ImageError(f"DICOM with {header.BitsStored} bits up to bit {header.HighBit} is not read: export it anew")


def _is_own_output(header: Dataset) -> bool:
    """Two marks, since anonymisers and archives each rewrite some attributes."""
    return header.get("Manufacturer") == MAKER or str(header.get("SeriesDescription")).startswith(SERIES_MARK)


def _displayed(frame: NDArray[Any], space: str, dicom: DicomFile) -> NDArray[Any]:
    header = dicom.header
    if frame.ndim == 2 and space in ("MONOCHROME1", "MONOCHROME2"):
        return to_grey(frame, header)
    if frame.ndim == 2 and space == "PALETTE COLOR":
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = dicom.syntax  # for the palette's byte order
        palette = apply_color_lut(np.arange(2**header.BitsStored, dtype=frame.dtype), header)[:, :3]
        if palette.itemsize == 1 and not 0 < header.RedPaletteColorLookupTableDescriptor[0] <= 256:  # pydicom wraps
            raise ImageError("DICOM with an 8-bit palette of more than 256 colours is not read: export it as RGB")
        return np.asarray((palette if palette.itemsize == 1 else to_eight_bits(palette))[frame])
    if frame.shape[2:] == (3,) and frame.dtype.kind == "u" and space == "RGB":
        return (
            frame
            if frame.itemsize == 1 and header.BitsStored >= 8
            else to_eight_bits(frame.astype(np.uint16, copy=False))
        )
    if frame.shape[2:] == (3,) and frame.dtype == np.uint8 and space in ("YBR_FULL", "YBR_FULL_422"):
        return cv2.cvtColor(frame[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    kind = f"{space} with {header.SamplesPerPixel} samples of {frame.dtype.name}"
    raise ImageError(f"DICOM in {kind} is not read: export it as RGB or MONOCHROME2")
