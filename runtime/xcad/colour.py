"""From any colour mode, depth and profile to 8-bit sRGB."""

import io
import math
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from xcad.errors import ImageError
from xcad.preprocessing import Pixels


def is_deep_colour(image: Image.Image) -> bool:
    return (
        image.mode in ("RGB", "RGBA")
        and any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
        and image.format != "BMP"
    )


def decode_deep_colour(file: IO[bytes], image: ImageFile.ImageFile) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit picture nearly black."""
    file.seek(0)
    content = file.read()
    # This proves the file whole. Opened anew, since a caller's image would lose its low bytes by being loaded.
    shallow = Image.open(io.BytesIO(content))
    shallow.load()
    # Both turn a TIFF upright as they decode it. Only Pillow finds every orientation that a PNG may hold.
    turning = cv2.IMREAD_IGNORE_ORIENTATION if image.format == "PNG" else 0
    deep = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | turning)
    if deep is None or deep.shape[1::-1] != shallow.size or image.tell():  # OpenCV reads only the first page
        raise ImageError("this kind of 16-bit colour file can't be read: save it with 8 bits")
    is_grey = image.tile[0][3] == "LA;16B"  # Pillow calls it RGBA
    picture = Image.fromarray((stretch if is_grey else to_eight_bits)(deep[..., ::-1]))
    if shallow.mode == "RGBA":
        picture.putalpha(shallow.getchannel("A"))
    elif "transparency" in shallow.info:
        picture.putalpha(_opaque_but_for(deep[..., ::-1], shallow.info.pop("transparency")))
    picture.info = shallow.info
    return ImageOps.exif_transpose(picture) if turning else picture


def _opaque_but_for(values: NDArray[Any], transparent: int | tuple[int, ...]) -> Image.Image:
    """Pillow would look for that colour among values of 8 bits."""
    return Image.fromarray((np.atleast_3d(values) != transparent).any(axis=2)).convert("L")


def to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "La":  # which Pillow converts to nothing else
        image = image.convert("LA")
    if image.mode.startswith(("I", "F")):
        values, transparent = np.asarray(image), image.info.get("transparency")
        image = Image.fromarray(stretch(values))
        if transparent is not None:
            image.putalpha(_opaque_but_for(values, transparent))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        image = _apply_profile(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if alpha is None else Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def to_eight_bits(values: NDArray[Any]) -> Pixels:
    """Scale colour by the bits in use: 12 bits in a 16-bit file keep their contrast, and their hues."""
    white = 2 ** max(int(values.max()), 1).bit_length() - 1
    return np.asarray(cv2.convertScaleAbs(values.clip(0), alpha=255 / white), np.uint8)


def stretch(values: NDArray[Any]) -> Pixels:
    """Deep grey comes from detectors, which have no fixed black or white: spread its range over 8 bits."""
    if not math.isfinite(float(values.max()) - float(values.min())):
        raise ImageError("the picture holds values that are not numbers", "damaged_image")
    native = values.astype(values.dtype.newbyteorder("="), copy=False)  # OpenCV ignores an array's byte order
    return np.asarray(cv2.normalize(native, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), np.uint8)


def _apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms  # most files have no profile, and start-up shouldn't pay for those that do

    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if source.profile.xcolor_space.strip() != image.mode:  # a grey profile, or one left over from a conversion
        return image
    return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), image.mode, "RGB").apply(image)
