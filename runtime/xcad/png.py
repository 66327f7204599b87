"""A PNG's cICP chunk, which Pillow passes over. Screenshots of HDR displays and frames from video have one."""

import io
import struct
from typing import IO

from PIL import Image

from xcad.code_points import check_code_points, from_primaries
from xcad.errors import ImageError

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_SRGB_PRIMARIES, _LINEAR_TRANSFER = 1, 8


def apply_code_points(image: Image.Image, file: IO[bytes]) -> Image.Image:
    """`image` is that file's picture."""
    if (code_points := _find_code_points(file)) is None:
        return image
    primaries, transfer, _, full_range = code_points
    if image.info.get("icc_profile"):  # which is applied later
        primaries = _SRGB_PRIMARIES
    check_code_points("PNG", primaries, transfer)
    if transfer == _LINEAR_TRANSFER or not full_range:
        raise ImageError("the PNG file's levels are linear, or have video's narrow range: export it as sRGB")
    return from_primaries(image, primaries)


def _find_code_points(file: IO[bytes]) -> bytes | None:
    file.seek(len(SIGNATURE))
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind in (b"cICP", b"IDAT"):
            return file.read(4) if kind == b"cICP" else None
        file.seek(length + 4, io.SEEK_CUR)
