import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import xcad
from xcad.drawing import draw_lesion

SMALL = draw_lesion(size=(96, 72))[0]
LEVELS = SMALL / 255
DISPLAY_P3, RED_IN_P3 = bytes([12, 13, 0, 1]), np.full((8, 8, 3), [0.9175, 0.2003, 0.1386])
PROFILE = b"sRGB\0\0" + zlib.compress(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())


def png(levels, bits=8, **chunks):
    values = np.rint(levels * (2**bits - 1)).astype(f"u{bits // 8}")
    return with_chunks(cv2.imencode(".png", values[..., ::-1] if values.ndim == 3 else values)[1].tobytes(), **chunks)


def with_chunks(content, **chunks):
    named = [name.encode() + body for name, body in chunks.items()]
    added = [struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in named]
    return content[:33] + b"".join(added) + content[33:]


def largest_error(content, expected=SMALL):
    return np.abs(xcad.load_image(content) - expected.astype(int)).max()


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("place", ["eXIf", "iTXt"])
def test_orientation_is_applied_wherever_it_is_stored(bits, place):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    xmp = b'XML:com.adobe.xmp\0\0\0\0\0<rdf:Description tiff:Orientation="6"/>'
    body = exif.tobytes().removeprefix(b"Exif\0\0") if place == "eXIf" else xmp
    assert largest_error(png(np.rot90(LEVELS), bits, **{place: body})) == 0


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("grey", [False, True])
def test_a_transparent_colour_lies_over_white(bits, grey):
    levels = np.array([[0, 0.2, 0.4, 1]])
    marked = struct.pack(">H", (2**bits - 1) // 5) * (1 if grey else 3)
    content = png(levels if grey else np.dstack(3 * [levels]), bits, tRNS=marked)
    assert xcad.load_image(content)[0, :, 0].tolist() == [0, 255, 102, 255]


@pytest.mark.parametrize(
    "chunks",
    [{"cICP": bytes([1, 13, 0, 1])}, {"cICP": bytes([1, 1, 0, 1])}, {"cICP": bytes([12, 13, 0, 1]), "iCCP": PROFILE}],
)
def test_srgb_stays_as_it_is(chunks):
    assert largest_error(png(LEVELS, **chunks)) <= 1


@pytest.mark.parametrize("bits", [8, 16])
def test_display_p3_is_converted(bits):
    assert largest_error(png(RED_IN_P3, bits, cICP=DISPLAY_P3), np.array([255, 0, 0])) <= 6


def test_a_palette_is_converted_and_its_transparency_kept():
    picture, saved = Image.frombytes("P", (2, 1), b"\0\1"), io.BytesIO()
    picture.putpalette([234, 51, 35, 0, 0, 0])
    picture.save(saved, "PNG", transparency=1)
    content = with_chunks(saved.getvalue(), cICP=DISPLAY_P3)
    assert largest_error(content, np.array([[255, 0, 0], [255, 255, 255]])) <= 6


@pytest.mark.parametrize("points", [[9, 16, 0, 1], [1, 18, 0, 1], [9, 1, 0, 1], [1, 8, 0, 1], [1, 1, 0, 0]])
def test_colours_that_would_be_misread_are_refused(points):
    with pytest.raises(xcad.ImageError, match="export it as sRGB"):
        xcad.load_image(png(LEVELS, 16, cICP=bytes(points)))
