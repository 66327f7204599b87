"""Reading a picture, however it was saved, as upright sRGB."""

import io
import os
import stat
from pathlib import Path
from typing import IO, Literal

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from xcad.colour import decode_deep_colour, is_deep_colour, to_srgb
from xcad.errors import ImageError
from xcad.preprocessing import Pixels

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Pixels
Channels = Literal["rgb", "bgr", "bgra"]

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")


def load_image(source: ImageSource, *, channels: Channels | None = None) -> Pixels:
    """Read a path, a file's bytes, a PIL image or an array as upright sRGB: uint8, H×W×3.

    An array must say what its `channels` are. The fourth channel of "bgra" is ignored, as frame grabbers leave it.
    """
    return np.require(read_pixels(source, channels), requirements="W")


def read_pixels(source: ImageSource, channels: Channels | None = None, min_side: int | None = None) -> Pixels:
    """As `load_image`; a large JPEG is decoded at a reduced size whose sides are at least `min_side`."""
    if isinstance(source, np.ndarray):
        return _from_array(source, channels)
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        raise ImageError(f"expected a path, bytes, a PIL image or an array, got {type(source).__name__}")
    if channels is not None:
        raise ImageError("channels= is for arrays only: a file or a PIL image knows its own", "bad_array")
    if isinstance(source, Image.Image):
        return _decode(source, None)
    if isinstance(source, bytes | bytearray | memoryview):
        _check_bytes(len(source))
        return _decode(io.BytesIO(source), min_side)
    with _open(Path(source)) as file:
        return _decode(file, min_side)


def _open(path: Path) -> IO[bytes]:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder, or a link to one" if stat.S_ISDIR(status.st_mode) else "a device, pipe or socket"
            raise ImageError(f"not a file but {kind}", "unreadable_file")
        _check_bytes(status.st_size)
        return path.open("rb")
    except FileNotFoundError:
        raise ImageError("no such file", "missing_file") from None
    except (OSError, ValueError) as error:
        raise ImageError(f"can't be opened: {getattr(error, 'strerror', error)}", "unreadable_file") from error


def _check_bytes(size: int) -> None:
    if size == 0:
        raise ImageError("the file is empty", "empty_file")
    if size > MAX_BYTES:
        raise ImageError(f"the file has {size / 2**20:.0f} MiB; the limit is {MAX_BYTES // 2**20}", "too_large")


def _check_pixels(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"the picture is empty: {width}×{height} pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width}×{height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels", "too_large")


def _from_array(array: Pixels, channels: Channels | None) -> Pixels:
    if channels not in ("rgb", "bgr", "bgra"):
        raise ImageError(f'an array needs channels="rgb", "bgr" or "bgra", got {channels!r}', "bad_array")
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != len(channels):
        raise ImageError(
            f"expected a uint8 array of H×W×{len(channels)} for {channels}, got {array.dtype} of {array.shape}",
            "bad_array",
        )
    _check_pixels(array.shape[1], array.shape[0])
    if channels == "rgb":
        return array
    return np.asarray(cv2.cvtColor(array, cv2.COLOR_BGR2RGB if channels == "bgr" else cv2.COLOR_BGRA2RGB), np.uint8)


def _decode(source: IO[bytes] | Image.Image, min_side: int | None) -> Pixels:
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        raise ImageError("Pillow's ImageFile.LOAD_TRUNCATED_IMAGES is on, so a truncated file would pass for whole")
    try:
        image = source if isinstance(source, Image.Image) else Image.open(source, formats=FORMATS)
        _check_pixels(*image.size)
        # Still encoded: a WebP has no tiles until it is decoded, and the others have none afterwards.
        if isinstance(image, ImageFile.ImageFile) and image.fp is not None and (image.tile or image.format == "WEBP"):
            _check_ending(image.fp, image.format)
            if is_deep_colour(image):
                return np.asarray(to_srgb(decode_deep_colour(image.fp, image)))
        if image is source:  # the caller's, so not ours to turn
            return np.asarray(to_srgb(ImageOps.exif_transpose(image)))
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(to_srgb(image))
    except ImageError:
        raise
    except UnidentifiedImageError:
        message = "not a whole JPEG, PNG, BMP, TIFF or WebP image; export HEIC, DICOM and other formats as one of those"
        raise ImageError(message, "not_an_image") from None
    except Image.DecompressionBombError:
        raise ImageError(f"the picture is past the limit of {MAX_PIXELS // 10**6} megapixels", "too_large") from None
    except Exception as error:  # Pillow's decoders raise nearly any type on a damaged file
        raise ImageError(f"the image is truncated or damaged ({error})", "damaged_image") from error


def _check_ending(file: IO[bytes], format: str | None) -> None:
    """An interrupted copy can leave a file at full length, ending in zeros, and these decoders make pixels of them."""
    if format in ("JPEG", "MPO"):
        whole = file.read().rfind(b"\xff\xd9") >= 0  # Pillow has read past the header, with any thumbnail's end marker
    elif format == "WEBP":
        file.seek(0)
        whole = not file.read().endswith(bytes(256))
    else:
        return
    if not whole:
        raise ImageError("the image is truncated: its end is missing", "damaged_image")
