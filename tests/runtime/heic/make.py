"""Writes the HEIC files beside it, from the project's own drawing: pip install pillow-heif && python make.py

They are committed because pillow-heif's encoder, x265, is under the GPL, and nothing else here needs it.
"""

from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from xcad.drawing import draw_lesion

PICTURE = draw_lesion(size=(96, 72))[0]


def profile_with_red_and_blue_swapped():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def in_display_p3(srgb):
    matrix = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
    light = ((srgb / 255 + 0.055) / 1.055) ** 2.4 @ matrix.T  # the picture has no level in the curve's linear part
    return np.rint(255 * (1.055 * light ** (1 / 2.4) - 0.055)).astype(np.uint8)


def save(name, values, mode="RGB", **options):
    path = Path(__file__).with_name(f"{name}.heic")
    pillow_heif.encode(mode, values.shape[1::-1], values.tobytes(), path, quality=70, chroma=444, **options)


if __name__ == "__main__":
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save("plain", PICTURE)
    save("ten-bit", PICTURE * np.uint16(257), "RGB;16")
    save("turned", np.rot90(PICTURE), exif=exif.tobytes())
    save("profile", PICTURE[..., ::-1], icc_profile=profile_with_red_and_blue_swapped())
    save("display-p3", in_display_p3(PICTURE), color_primaries=12, transfer_characteristics=13)
    save("hdr", PICTURE * np.uint16(257), "RGB;16", color_primaries=9, transfer_characteristics=16)
    save("transparent", np.dstack([PICTURE, np.zeros_like(PICTURE[..., 0])]), "RGBA")
