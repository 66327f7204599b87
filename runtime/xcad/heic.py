"""A HEIC file as a picture. The decoder is called directly: registering it would change Pillow for the whole host."""

import re
from typing import IO

import pi_heif
from PIL import Image

from xcad.code_points import check_code_points, from_primaries
from xcad.images import check_ending, check_pixels


def decode_heic(file: IO[bytes]) -> Image.Image:
    """The primary image, which the decoder has turned upright: its EXIF orientation must not be applied again."""
    content = file.read()
    _check_item_types(content)
    heif = pi_heif.open_heif(content)
    check_pixels(*heif.size)
    check_ending(file, "HEIF")
    space = heif.info.get("nclx_profile", {})
    primaries = space.get("color_primaries", 1)
    check_code_points("HEIC", primaries, space.get("transfer_characteristics"))
    image: Image.Image = heif.to_pillow()
    if image.mode == "RGBa":
        image = image.convert("RGBA")
    return from_primaries(image, primaries)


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
