"""TIFF's many layouts, as another library writes them."""

import io
from itertools import product

import numpy as np
import pytest
from PIL import Image

import xcad
from xcad.drawing import draw_lesion

tifffile = pytest.importorskip("tifffile")
pytestmark = pytest.mark.filterwarnings("ignore")

COLOUR = draw_lesion(size=(48, 40))[0].copy()
COLOUR[0, :2] = [[0], [255]]  # the whole range, so that stretching changes nothing
GREY = COLOUR[..., 1]
OPAQUE = np.full_like(GREY, 255)
KINDS = {
    "grey": (GREY, {"photometric": "minisblack"}),
    "negative": (255 - GREY, {"photometric": "miniswhite"}),
    "grey and alpha": (np.dstack([GREY, OPAQUE]), {"photometric": "minisblack", "extrasamples": ["unassalpha"]}),
    "rgb": (COLOUR, {"photometric": "rgb"}),
    "rgb and alpha": (np.dstack([COLOUR, OPAQUE]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "cmyk": (np.dstack([255 - COLOUR, 255 - OPAQUE]), {"photometric": "separated"}),
}


def written(kind, dtype, planar=False, **options):
    levels, tags = KINDS[kind]
    low, high = (0, 1) if dtype == "f4" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = (low + levels * ((high - low) / 255)).astype(dtype)
    if planar and values.ndim == 3:
        values, tags = np.moveaxis(values, 2, 0), tags | {"planarconfig": "separate"}
    tifffile.imwrite(file := io.BytesIO(), values, **tags, **options)
    return file.getvalue()


def is_right(pixels, kind):
    expected = COLOUR if "rgb" in kind or kind == "cmyk" else np.dstack([GREY] * 3)
    return np.abs(pixels - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_layout_is_read_right_or_refused(kind, dtype):
    for planar, compression, byteorder, tile in product((False, True), (None, "zlib"), "<>", (None, (32, 32))):
        layout = {"planar": planar, "compression": compression, "byteorder": byteorder, "tile": tile}
        try:
            pixels = xcad.load_image(written(kind, dtype, **layout))
        except xcad.ImageError:
            assert planar or dtype != "u1", layout
        else:
            assert is_right(pixels, kind), layout


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_grey_whose_zero_is_white_is_inverted(dtype):
    content = written("negative", dtype)
    assert all(is_right(xcad.load_image(source), "negative") for source in (content, Image.open(io.BytesIO(content))))


def test_a_raw_file_s_preview_is_not_taken_for_its_picture():
    with pytest.raises(xcad.ImageError, match="only a preview"):
        xcad.load_image(written("rgb", "u1", subfiletype=1))


def test_a_colour_map_is_read_with_16_bits_and_refused_with_8():
    def mapped(scale):
        colours = np.tile(np.arange(256, dtype="u2") * scale, (3, 1))
        tifffile.imwrite(file := io.BytesIO(), GREY, colormap=colours)
        return file.getvalue()

    assert is_right(xcad.load_image(mapped(257)), "grey")
    with pytest.raises(xcad.ImageError, match="8-bit colour map"):
        xcad.load_image(mapped(1))
