"""Colour spaces that a file names by the code points of ITU-T H.273, in place of an ICC profile."""

import functools

import numpy as np
from PIL import Image, ImageFilter

from xcad.errors import ImageError

_NEAR_SRGB, _DISPLAY_P3 = (1, 2, 5, 6), 12
_HDR_TRANSFERS = (16, 18)
_P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]])  # in linear light


def check_code_points(format: str, primaries: int, transfer: int | None) -> None:
    if primaries not in (*_NEAR_SRGB, _DISPLAY_P3) or transfer in _HDR_TRANSFERS:
        raise ImageError(f"the {format} file's colours are HDR, or neither sRGB nor Display P3: export it as sRGB")


def from_primaries(image: Image.Image, primaries: int) -> Image.Image:
    if primaries != _DISPLAY_P3 or image.mode not in ("P", "RGB", "RGBA"):
        return image
    # A transparent colour becomes alpha first, since it would no longer match.
    return image.convert("RGBA" if image.has_transparency_data else "RGB").filter(_from_display_p3())


@functools.cache
def _from_display_p3(size: int = 52) -> ImageFilter.Color3DLUT:
    steps = np.linspace(0, 1, size)
    light = np.where(steps <= 0.04045, steps / 12.92, ((steps + 0.055) / 1.055) ** 2.4)
    blue, green, red = np.meshgrid(light, light, light, indexing="ij")
    light = (np.stack([red, green, blue], -1) @ _P3_TO_SRGB.T).clip(0, 1)
    table = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(size, table.astype(np.float32))
