"""Reading a picture, however it was saved, as upright sRGB."""

import io
import os
import stat
from pathlib import Path
from typing import IO, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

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
    return read_pixels(source, channels)


def read_pixels(source: ImageSource, channels: Channels | None = None, min_side: int | None = None) -> Pixels:
    """As `load_image`; a large JPEG is decoded at a reduced size whose sides are at least `min_side`."""
    if isinstance(source, np.ndarray):
        return _from_array(source, channels)
    if channels is not None:
        raise ImageError("channels= is for arrays only: a file or a PIL image knows its own", "bad_array")
    if isinstance(source, Image.Image):
        return _decode(source, None)
    if isinstance(source, bytes | bytearray | memoryview):
        _check_bytes(len(source))
        return _decode(io.BytesIO(source), min_side)
    if not isinstance(source, str | os.PathLike):
        raise ImageError(f"expected a path, bytes, a PIL image or an array, got {type(source).__name__}")
    with _open(Path(source)) as file:
        return _decode(file, min_side)


def _open(path: Path) -> IO[bytes]:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("not a regular file", "unreadable_file")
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
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        if isinstance(source, Image.Image):
            return np.asarray(_to_srgb(ImageOps.exif_transpose(image)))
        if _is_deep_colour(image):
            image = _decode_deep_colour(source, image)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_to_srgb(image))
    except ImageError:
        raise
    except UnidentifiedImageError:
        raise ImageError("not a JPEG, PNG, BMP, TIFF or WebP image, or its header is damaged", "not_an_image") from None
    except Image.DecompressionBombError:
        raise ImageError(f"the picture is past the limit of {MAX_PIXELS // 10**6} megapixels", "too_large") from None
    except Exception as error:  # Pillow's decoders raise nearly any type on a damaged file
        raise ImageError(f"the image is truncated or damaged ({error})", "damaged_image") from error


def _is_deep_colour(image: Image.Image) -> bool:
    return (
        image.mode in ("RGB", "RGBA")
        and any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
        and image.format != "BMP"
    )


def _decode_deep_colour(file: IO[bytes], image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit picture nearly black."""
    shallow = ImageOps.exif_transpose(image)  # it also proves the file whole
    file.seek(0)
    deep = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if deep is None or deep.shape[1::-1] != shallow.size:
        raise ImageError("this kind of 16-bit colour file can't be read: save it with 8 bits")
    picture = Image.fromarray(_to_eight_bits(deep[..., ::-1]))
    if shallow.mode == "RGBA":
        picture.putalpha(shallow.getchannel("A"))
    picture.info["icc_profile"] = shallow.info.get("icc_profile")
    return picture


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        image = _apply_profile(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if alpha is None else Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def _to_eight_bits(values: NDArray[Any]) -> Pixels:
    """Scale by the bits in use, so that a 12-bit picture in a 16-bit file keeps its contrast."""
    white = 2 ** max(int(values.max()), 1).bit_length() - 1
    return np.asarray(cv2.convertScaleAbs(values.clip(0), alpha=255 / white), np.uint8)


def _apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms  # most files have no profile, and start-up shouldn't pay for those that do

    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if source.profile.xcolor_space.strip() != image.mode:  # a grey profile, or one left over from a conversion
        return image
    return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), image.mode, "RGB").apply(image)
