"""The kinds of TIFF that Pillow or OpenCV would misread, with no error."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image

from xcad.errors import ImageError

_Tag = ExifTags.Base
_WHITE_IS_ZERO = 0
_PREVIEW = 1
_UNCOMPRESSED = 1
_SEPARATE_PLANES = 2
_UNSIGNED, _SIGNED = 1, 2


def check_tiff(image: Image.Image) -> None:
    if image.format == "TIFF" and (kind := _misread_kind(image)):
        raise ImageError(f"a TIFF with {kind} can't be read: save it as PNG")


def is_deep_negative(image: Image.Image) -> bool:
    """Pillow inverts only up to 8 bits."""
    tags = getattr(image, "tag_v2", {})
    return image.mode.startswith(("I", "F")) and tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO


def _misread_kind(image: Any) -> str | None:
    tags = image.tag_v2
    bits, numbers = max(tags.get(_Tag.BitsPerSample, (1,))), max(tags.get(_Tag.SampleFormat, (_UNSIGNED,)))
    planar = tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES and len(image.getbands()) > 1
    if tags.get(_Tag.NewSubfileType, 0) & _PREVIEW and not image.tell():
        return "only a preview on its first page, as in a camera's raw file,"
    if planar and (bits > 8 or image.mode in ("LA", "PA", "LAB")):
        return f"separate {bits}-bit {image.mode} planes"
    if image.mode in ("P", "PA") and max(tags[_Tag.ColorMap]) < 256:
        return "an 8-bit colour map"
    if numbers == _SIGNED and bits == 8:
        return "signed 8-bit values"
    if image.mode in ("I", "F") and tags.prefix == b"MM" and tags.get(_Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED:
        return "compressed big-endian numbers"
    if numbers == _UNSIGNED and bits == 32 and np.asarray(image).min() < 0:
        return "values of more than 31 bits"
    return None
