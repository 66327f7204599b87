import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_cap import codes_under_a_memory_cap

import xcad
from xcad.drawing import draw_lesion

pytest.importorskip("pi_heif")

PICTURE = draw_lesion(size=(96, 72))[0]
FILES = {path.stem: path.read_bytes() for path in Path(__file__).with_name("heic").glob("*.heic")}


@pytest.mark.parametrize("name", ["plain", "ten-bit", "turned", "profile", "display-p3"])
def test_each_kind_gives_the_upright_picture_in_srgb(name):
    assert np.abs(xcad.load_image(FILES[name]) - PICTURE.astype(int)).mean(axis=(0, 1)).max() < 2


def test_transparency_lies_over_white():
    assert xcad.load_image(FILES["transparent"]).min() >= 254


def test_hdr_is_refused_rather_than_read_in_wrong_colours():
    with pytest.raises(xcad.ImageError, match="HDR"):
        xcad.load_image(FILES["hdr"])


def test_too_many_pixels_are_refused_under_a_memory_cap(tmp_path):
    content = bytearray(FILES["plain"])
    struct.pack_into(">II", content, content.index(b"ispe") + 8, 12_000, 12_000)
    assert codes_under_a_memory_cap(tmp_path, FILES["plain"], [content]) == ["too_large"]


def test_a_damaged_item_type_does_not_crash_the_decoder():
    with pytest.raises(xcad.ImageError, match="damaged"):
        xcad.load_image(FILES["turned"].replace(b"Exif", b"E\xffif", 1))


@given(share=st.floats(0, 0.999))
def test_a_truncated_file_is_never_read(share):
    with pytest.raises(xcad.ImageError):
        xcad.load_image(FILES["plain"][: int(len(FILES["plain"]) * share)])


@given(share=st.floats(0.1, 0.8))
def test_a_half_copied_file_that_ends_in_zeros_is_never_read(share):
    content = FILES["plain"]
    with pytest.raises(xcad.ImageError):
        xcad.load_image(content[: int(len(content) * share)].ljust(len(content), b"\0"))


@given(position=st.integers(0, 800), value=st.integers(0, 255))
def test_a_corrupt_file_gives_a_picture_or_an_image_error(position, value):
    content = bytearray(FILES["turned"])
    content[position] = value
    try:
        loaded = xcad.load_image(bytes(content))
    except xcad.ImageError:
        return
    assert (loaded.dtype, loaded.ndim, loaded.shape[2]) == (np.uint8, 3, 3)
