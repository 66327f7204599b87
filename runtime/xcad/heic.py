"""A HEIC file as a picture. The decoder is called directly: registering it would change Pillow for the whole host."""

import re
from typing import IO

import numpy as np
import pi_heif
from PIL import Image, ImageFilter

from xcad.errors import ImageError
from xcad.images import check_ending, check_pixels

# A file without an ICC profile may name its colour space by the code points of ITU-T H.273.
_NEAR_SRGB, _DISPLAY_P3 = (1, 2, 5, 6), 12
_HDR_TRANSFERS = (16, 18)
_P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]])  # in linear light


def decode_heic(file: IO[bytes]) -> Image.Image:
    """The primary image, which the decoder has turned upright: its EXIF orientation must not be applied again."""
    content = file.read()
    _check_item_types(content)
    heif = pi_heif.open_heif(content)
    check_pixels(*heif.size)
    check_ending(file, "HEIF")
    space = heif.info.get("nclx_profile", {})
    primaries = space.get("color_primaries", 1)
    if primaries not in (*_NEAR_SRGB, _DISPLAY_P3) or space.get("transfer_characteristics") in _HDR_TRANSFERS:
        raise ImageError("the HEIC file's colours are HDR, or neither sRGB nor Display P3: export it as sRGB")
    image: Image.Image = heif.to_pillow()
    if image.mode == "RGBa":
        image = image.convert("RGBA")
    return image.filter(_from_display_p3()) if primaries == _DISPLAY_P3 and image.mode.startswith("RGB") else image


def _check_item_types(content: bytes) -> None:
    """pi-heif 1.4 crashes the process on an item whose type or content type is not UTF-8."""
    for box in re.finditer(b"infe", content):
        start = box.start() - 4
        size = int.from_bytes(content[start : box.start()], "big")
        if size >= 2**16:  # not a box, but chance in compressed data
            continue
        fields = content[start + (18 if content[box.end()] == 3 else 16) : start + size]
        if not fields or not fields[:4].isascii() or "\ufffd" in fields.decode("utf-8", "replace"):
            raise ValueError("an item's type is not text")


def _from_display_p3(size: int = 52) -> ImageFilter.Color3DLUT:
    steps = np.linspace(0, 1, size)
    light = np.where(steps <= 0.04045, steps / 12.92, ((steps + 0.055) / 1.055) ** 2.4)
    blue, green, red = np.meshgrid(light, light, light, indexing="ij")
    light = (np.stack([red, green, blue], -1) @ _P3_TO_SRGB.T).clip(0, 1)
    table = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(size, table.astype(np.float32))
