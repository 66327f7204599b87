"""Reading a picture, however it was saved, as upright sRGB."""

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from xcad import png
from xcad.colour import decode_deep_colour, is_deep_colour, stretch, to_srgb
from xcad.errors import ImageError, XcadError, own_output
from xcad.preprocessing import Pixels
from xcad.tiff import check_tiff, is_deep_negative

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Pixels
Channels = Literal["rgb", "bgr", "bgra"]

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
EXPLANATION_MARK = ("Software", "xcad explanation")  # a text chunk in the pictures that xcad draws
RAW_MARK = ("xcad raw", True)  # in the `info` of a decoded image that a detector left unprocessed
_NEAR_BLACK = 16
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class Reading(NamedTuple):
    pixels: Pixels
    is_raw: bool = False


def load_image(source: ImageSource, *, channels: Channels | None = None) -> Pixels:
    """Read a path, a file's bytes, a PIL image or an array as upright sRGB: uint8, H×W×3.

    An array must say what its `channels` are. The fourth channel of "bgra" is ignored, as frame grabbers leave it.
    """
    return np.require(read_pixels(source, channels, photograph=False), requirements="W")


def read_pixels(
    source: ImageSource, channels: Channels | None = None, min_side: int | None = None, *, photograph: bool = True
) -> Pixels:
    """As `load_image`; a large JPEG is decoded at a reduced size whose sides are at least `min_side`.

    Where a `photograph` is wanted, one of xcad's explanations is refused.
    """
    return read_image(source, channels, min_side, photograph=photograph).pixels


def read_image(
    source: ImageSource, channels: Channels | None = None, min_side: int | None = None, *, photograph: bool = True
) -> Reading:
    """As `read_pixels`, with what only the file's header can tell."""
    if isinstance(source, np.ndarray):
        return Reading(_from_array(source, channels))
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        raise ImageError(f"expected a path, bytes, a PIL image or an array, got {type(source).__name__}")
    if channels is not None:
        raise ImageError("channels= is for arrays only: a file or a PIL image knows its own", "bad_array")
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        raise ImageError("Pillow's ImageFile.LOAD_TRUNCATED_IMAGES is on, so a truncated file would pass for whole")
    with decoding_errors():
        if isinstance(source, Image.Image):
            with vars(source).setdefault("_xcad_lock", threading.RLock()):  # two threads' reads of its file would mix
                return _to_reading(_by_pillow(source, None), photograph)
        with open_file(source) as file:
            return _to_reading(_decode(file, min_side), photograph)


def _to_reading(image: Image.Image, photograph: bool) -> Reading:
    if photograph and EXPLANATION_MARK in image.info.items():
        raise own_output()
    return Reading(np.asarray(to_srgb(image)), RAW_MARK in image.info.items())


def open_file(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    """A path or a file's bytes, once it is known to be within the limit."""
    if isinstance(source, bytes | bytearray | memoryview):
        _check_bytes(memoryview(source).nbytes)
        return io.BytesIO(bytes(source))
    path = Path(os.fsdecode(source))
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


def check_pixels(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"the picture is empty: {width}×{height} pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width}×{height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels", "too_large")


def _from_array(array: Pixels, channels: Channels | None) -> Pixels:
    if array.ndim == 2:  # which may as well be a sensor's mosaic, or a DICOM file's inverted levels
        raise ImageError(
            f"expected an array with channels, got one of {array.shape}. For a grey picture, pass "
            "PIL.Image.fromarray(array), or better its file, which says how to show its levels",
            "bad_array",
        )
    if channels not in ("rgb", "bgr", "bgra"):
        hint = '. Pass array[..., :3] as "rgb"' if channels == "rgba" else ""
        raise ImageError(f'an array needs channels="rgb", "bgr" or "bgra", got {channels!r}{hint}', "bad_array")
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != len(channels):
        raise ImageError(
            f"expected a uint8 array of H×W×{len(channels)} for {channels}, got {array.dtype} of {array.shape}",
            "bad_array",
        )
    check_pixels(array.shape[1], array.shape[0])
    if channels == "rgb":
        return array
    return np.asarray(cv2.cvtColor(array, cv2.COLOR_BGR2RGB if channels == "bgr" else cv2.COLOR_BGRA2RGB), np.uint8)


def has_dicom_prefix(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def _decode(file: IO[bytes], min_side: int | None) -> Image.Image:
    start = file.read(132)
    file.seek(0)
    if start[8:15] == b"WEBPVP8" and len(start) >= 30:  # Pillow allocates a WebP's canvas as it opens the file
        check_pixels(*_webp_size(start))
    is_dicom = has_dicom_prefix(start)
    if not is_dicom and start.startswith(png.SIGNATURE):
        return png.apply_code_points(_by_pillow(file, min_side), file)
    if not is_dicom and not (start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS):
        return _by_pillow(file, min_side)
    from xcad.extras import needs_extra

    if is_dicom:
        with needs_extra("dicom"):
            from xcad.dicom.reading import decode_dicom
        return decode_dicom(file, min_side)
    with needs_extra("heic"):
        from xcad.heic import decode_heic
    return decode_heic(file)


def _webp_size(start: bytes) -> tuple[int, int]:
    if start[12:16] == b"VP8X":
        return int.from_bytes(start[24:27], "little") + 1, int.from_bytes(start[27:30], "little") + 1
    if start[12:16] == b"VP8L":
        bits = int.from_bytes(start[21:25], "little")
        return bits % 2**14 + 1, (bits >> 14) % 2**14 + 1
    return int.from_bytes(start[26:28], "little") % 2**14, int.from_bytes(start[28:30], "little") % 2**14


def _by_pillow(source: IO[bytes] | Image.Image, min_side: int | None) -> Image.Image:
    image = source if isinstance(source, Image.Image) else Image.open(source, formats=FORMATS)
    check_pixels(*image.size)
    if isinstance(image, ImageFile.ImageFile) and image.fp is None and image.tile:
        raise ImageError("the PIL image was closed before its pixels were loaded: keep it open, or pass its path")
    check_tiff(image)
    # Still encoded: a WebP has no tiles until it is decoded, and the others have none afterwards.
    if isinstance(image, ImageFile.ImageFile) and image.fp is not None and (image.tile or image.format == "WEBP"):
        check_ending(image.fp, image.format)
        if is_deep_colour(image):
            return decode_deep_colour(image.fp, image)
        if image.format == "BMP":
            _check_bmp_depth(image)
        if image.format in ("BMP", "TIFF"):
            # Loading the caller's image would let it pass unchecked the next time.
            _check_rows(Image.open(image.fp) if image is source and not image.tell() else image)
    if is_deep_negative(image):
        return Image.fromarray(255 - stretch(np.asarray(ImageOps.exif_transpose(image))))
    if image is source:  # the caller's, so not ours to turn
        return ImageOps.exif_transpose(image)
    if min_side is not None:
        reduce_decoding(image, min_side)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def reduce_decoding(image: Image.Image, min_side: int) -> None:
    """Only a lossy JPEG can be decoded at a reduced size, and Pillow would try with a lossless one."""
    if getattr(image, "quantization", None):
        image.draft(None, (min_side, min_side))


def _check_bmp_depth(image: Any) -> None:
    """Pillow takes any BMP whose palette is black and white for one with a bit to a pixel."""
    if image.mode == "1" and image.tile[0][3][1] != (image.width + 31) // 32 * 4:
        raise ImageError("a black and white BMP with more than a bit to a pixel can't be read: save it as PNG")


def _check_rows(image: Image.Image) -> None:
    if (image.getbbox() or (0, 0, 0, 0))[1::2] != (0, image.height):
        check_last_rows(np.asarray(image)[:: -1 if image.format == "BMP" else 1])  # BMP is stored bottom up


@contextmanager
def decoding_errors() -> Iterator[None]:
    try:
        yield
    except XcadError:
        raise
    except UnidentifiedImageError:
        formats = "JPEG, PNG, BMP, TIFF, WebP, HEIC or DICOM"
        message = f"not a whole {formats} image, or a rare kind of one; export it as PNG or JPEG"
        raise ImageError(message, "not_an_image") from None
    except Image.DecompressionBombError:
        raise ImageError(f"the picture is past the limit of {MAX_PIXELS // 10**6} megapixels", "too_large") from None
    except MemoryError:
        raise ImageError("there is not enough memory to decode the picture", "too_large") from None
    except Exception as error:  # decoders raise nearly any type on a damaged file
        detail = " ".join(str(error).split())[:300]
        raise ImageError(f"the image is truncated or damaged ({detail})", "damaged_image") from error


def check_ending(file: IO[bytes], format: str | None) -> None:
    """An interrupted copy can leave a file at full length, ending in zeros, and these decoders make pixels of them."""
    if format in ("JPEG", "MPO"):
        whole = file.read().rfind(b"\xff\xd9") >= 0  # Pillow has read past the header, with any thumbnail's end marker
    elif format in ("WEBP", "HEIF"):
        file.seek(max(file.seek(0, io.SEEK_END) - 256, 0))
        whole = file.read() != bytes(256)
    else:
        return
    if not whole:
        raise truncated()


def check_last_rows(rows: NDArray[Any]) -> None:
    """Uncompressed pixels have no end marker. But unlike a black border, an interrupted copy breaks off in mid-row."""
    if rows[-1].any():
        return
    filled = np.flatnonzero(rows.reshape(len(rows), -1).any(axis=1))
    if len(filled) < 2:
        return
    last = filled[-1]
    above_the_gap = rows[last - 1, np.nonzero(rows[last])[0][-1] + 1 :]
    if len(above_the_gap) and np.median(above_the_gap) > _NEAR_BLACK:
        raise truncated()


def truncated() -> ImageError:
    return ImageError("the image is truncated: its end is missing", "damaged_image")
