"""A DICOM image's stored values, from each transfer syntax."""

import io
import struct
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from xcad.dicom.file import DicomFile
from xcad.dicom.stored_bits import stored_values
from xcad.errors import ImageError
from xcad.images import check_last_rows, reduce_decoding, truncated

_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_START_OF_JPEG_2000 = b"\xff\x4f\xff\x51"
_LOSSLESS = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless)
_ADOBE_RGB_MARKER = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"


class Frame(NamedTuple):
    values: NDArray[Any]
    space: str  # the photometric interpretation, now that the values are decoded
    profile: bytes | None = None  # an ICC profile inside the compressed stream


def decode_frame(dicom: DicomFile, min_side: int | None) -> Frame:
    header, syntax = dicom.header, dicom.syntax
    space = header.PhotometricInterpretation
    if not syntax.is_encapsulated:
        samples = 2 if space == "YBR_FULL_422" else header.SamplesPerPixel
        pixels = dicom.native_pixels(header.Rows * header.Columns * samples * header.BitsAllocated // 8)
        values = _by_pydicom(dicom, pixels)
        check_last_rows(values)
        return Frame(values, space)
    if syntax == uid.RLELossless:
        return Frame(_by_pydicom(dicom, dicom.encapsulated_pixels(), "pydicom"), space)
    if syntax in uid.JPEG2000TransferSyntaxes:
        return _jpeg_2000(dicom)
    if syntax in uid.JPEGLSTransferSyntaxes:
        stream, precision = _jpeg_stream(dicom)
        return Frame(_if_lossless(imagecodecs.jpegls_decode(stream), dicom, precision), space)
    if syntax not in uid.JPEGTransferSyntaxes:
        raise ImageError(f"DICOM in {syntax.name} is not read: export it uncompressed or as JPEG")
    stream, precision = _jpeg_stream(dicom)
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and header.BitsAllocated == 8:
        return _ordinary_jpeg(stream, space, min_side)
    unconverted = "RGB" if header.SamplesPerPixel == 3 else None
    values = imagecodecs.jpeg8_decode(stream, colorspace=unconverted, outcolorspace=unconverted)
    return Frame(_if_lossless(values, dicom, precision), space)


def _if_lossless(values: NDArray[Any], dicom: DicomFile, precision: int) -> NDArray[Any]:
    """A lossy stream's values may overshoot the stored bits, and are clipped later."""
    return stored_values(values, dicom.header, precision) if dicom.syntax in _LOSSLESS else values


def _by_pydicom(dicom: DicomFile, pixels: bytes | memoryview, plugin: str = "") -> NDArray[Any]:
    options = as_pixel_options(dicom.header, pixel_keyword="PixelData", pixel_vr=dicom.pixel_vr)
    options["correct_unused_bits"] = dicom.header.SamplesPerPixel != 1
    values = get_decoder(dicom.syntax).as_array(pixels, index=0, raw=True, decoding_plugin=plugin, **options)[0]
    return stored_values(values, dicom.header, dicom.header.BitsAllocated)


def _ordinary_jpeg(stream: bytes, space: str, min_side: int | None) -> Frame:
    image: Any = Image.open(io.BytesIO(stream), formats=["JPEG"])
    subsampled = len({component[1:3] for component in image.layer}) > 1  # which RGB never is
    if space == "RGB" and not subsampled:
        # Unmarked, libjpeg takes the stream for YBR. Its own JFIF or Adobe marker still wins over this one.
        image = Image.open(io.BytesIO(stream[:2] + _ADOBE_RGB_MARKER + stream[2:]), formats=["JPEG"])
    if min_side is not None and space != "PALETTE COLOR":
        reduce_decoding(image, min_side)
    return Frame(np.asarray(image), "RGB" if image.mode == "RGB" else space, image.info.get("icc_profile"))


def _jpeg_2000(dicom: DicomFile) -> Frame:
    stream = _stream(dicom)
    stream = stream[stream.index(_START_OF_JPEG_2000) :]  # some writers leave a JP2 file's boxes around it
    right, bottom, left, top, components, depth = struct.unpack_from(">4I16xHB", stream, 8)
    _check_shape(dicom, bottom - top, right - left, components)
    _check_ending(stream, 0)
    space = dicom.header.PhotometricInterpretation
    transformed = stream[stream.index(b"\xff\x52", 42) + 8]  # then the decoder turns the components back into RGB
    is_rgb = components == 3 and (transformed or space in ("YBR_ICT", "YBR_RCT"))
    values = _if_lossless(imagecodecs.jpeg2k_decode(stream, verbose=0), dicom, depth % 128 + 1)  # 128 marks a sign
    return Frame(values, "RGB" if is_rgb else space)


def _jpeg_stream(dicom: DicomFile) -> tuple[bytes, int]:
    """The stream, and the bits of each of its samples."""
    stream, position = _stream(dicom), 2
    while stream[position + 1] not in _START_OF_FRAME:
        if stream[position] != 0xFF:
            raise ValueError("the JPEG stream has no frame header")
        position += 1 if stream[position + 1] == 0xFF else 2 + struct.unpack_from(">H", stream, position + 2)[0]
    _check_shape(dicom, *struct.unpack_from(">HHB", stream, position + 5))
    _check_ending(stream, position)
    return stream, stream[position + 4]


def _stream(dicom: DicomFile) -> bytes:
    fragments = io.BytesIO(dicom.encapsulated_pixels())
    parse_basic_offsets(fragments)
    return b"".join(generate_fragments(fragments))


def _check_ending(stream: bytes, header_position: int) -> None:
    """Every kind of JPEG has this end marker, and libjpeg makes up the rest of a stream that lacks it."""
    if stream.rfind(b"\xff\xd9") < header_position:  # one before the header is a thumbnail's
        raise truncated()


def _check_shape(dicom: DicomFile, *shape: int) -> None:
    """The limits were checked on the DICOM header, and a decoder believes the stream's."""
    expected = (dicom.header.Rows, dicom.header.Columns, dicom.header.SamplesPerPixel)
    if shape != expected:
        raise ValueError(f"the header describes a picture of {expected}, and the compressed one is {shape}")
