import io
import os
import pickle
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_cap import codes_under_a_memory_cap
from PIL import ExifTags, Image, ImageCms

import xcad
from xcad.drawing import draw_lesion

SMALL = draw_lesion(size=(96, 72))[0]
# What a camera stores, so that the orientation of that number makes it upright.
STORED = {
    1: None,
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def encoded(image, format, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def code_of(source, **options):
    with pytest.raises(xcad.ImageError) as raised:
        xcad.load_image(source, **options)
    return raised.value.code


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "WEBP"])
def test_lossless_formats_give_the_pixels_back(format):
    assert np.array_equal(xcad.load_image(encoded(SMALL, format, lossless=True)), SMALL)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied_once(format, orientation):
    upright, exif = Image.fromarray(SMALL), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = upright if orientation == 1 else upright.transpose(STORED[orientation])
    content = encoded(stored, format, exif=exif, **({"quality": 98} if format == "JPEG" else {}))
    for source in (content, Image.open(io.BytesIO(content))):
        assert np.abs(xcad.load_image(source) - SMALL.astype(int)).mean() < 2


def test_transparency_lies_over_white():
    picture = Image.new("RGBA", (8, 8), (10, 20, 30, 0))
    picture.putpixel((0, 0), (10, 20, 30, 255))
    loaded = xcad.load_image(encoded(picture, "PNG"))
    assert (loaded[0, 0].tolist(), loaded[5, 5].tolist()) == ([10, 20, 30], [255, 255, 255])


@pytest.mark.parametrize("mode", ["CMYK", "P", "L"])
def test_other_colour_modes_become_rgb(mode):
    picture = Image.fromarray(SMALL).convert(mode)
    assert np.array_equal(xcad.load_image(encoded(picture, "TIFF")), picture.convert("RGB"))


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    loaded = xcad.load_image(encoded(SMALL[..., ::-1].copy(), "PNG", icc_profile=swapped))
    assert np.abs(loaded - SMALL.astype(int)).max() <= 1


@pytest.mark.parametrize("format", [".png", ".tiff"])
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_pictures_keep_their_contrast(format, grey, bits):
    expected = SMALL[..., [0, 0, 0]] if grey else SMALL
    deep = np.rint(expected / 255 * (2**bits - 1)).astype(np.uint16)
    content = cv2.imencode(format, deep[..., 0] if grey else deep[..., ::-1])[1].tobytes()
    if grey:
        expected = np.rint(np.interp(expected, (expected.min(), expected.max()), (0, 255)))
    for source in (content, Image.open(io.BytesIO(content))):
        assert np.abs(xcad.load_image(source) - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("kind", [">u2", "<i4", "<f4"])
def test_deep_grey_of_any_type_is_stretched_over_its_range(kind):
    ramp = np.arange(256).reshape(16, 16)
    assert np.array_equal(xcad.load_image(encoded((300 + 2 * ramp).astype(kind), "TIFF"))[..., 0], ramp)


def test_deep_grey_with_alpha_is_stretched_too():
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    content = pytest.importorskip("imagecodecs").png_encode(np.dstack([30000 + 8 * ramp, np.full_like(ramp, 65535)]))
    assert np.array_equal(xcad.load_image(bytes(content))[..., 0], ramp)


def test_grey_that_is_not_a_number_is_refused():
    assert code_of(encoded(np.array([[0, 1, np.nan]], np.float32), "TIFF")) == "damaged_image"


@pytest.mark.parametrize("format", ["TIFF", "MPO"])
def test_the_first_of_several_frames_is_read(format):
    content = encoded(SMALL, format, save_all=True, append_images=[Image.fromarray(255 - SMALL)])
    assert np.abs(xcad.load_image(content) - SMALL.astype(int)).mean() < 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@given(share=st.floats(0.1, 0.8))
def test_a_half_copied_file_that_ends_in_zeros_is_never_read(lesion, format, share):
    content = encoded(lesion[100:300, 200:400], format)
    with pytest.raises(xcad.ImageError):
        xcad.load_image(content[: int(len(content) * share)].ljust(len(content), b"\0"))


@pytest.mark.parametrize("format", ["BMP", "TIFF"])
def test_uncompressed_pixels_that_break_off_into_zeros_are_never_read(format):
    content = encoded(SMALL, format)
    assert code_of(content[:8192].ljust(len(content), b"\0")) == "damaged_image"


@pytest.mark.parametrize("format", ["BMP", "TIFF"])
def test_black_bars_and_a_round_field_are_not_taken_for_truncation(format):
    field = cv2.circle(np.zeros_like(SMALL), (48, 36), 30, (1, 1, 1), -1)
    for picture in (np.pad(SMALL, ((9, 9), (0, 0), (0, 0))), SMALL * field, SMALL * 0):
        assert np.array_equal(xcad.load_image(encoded(picture, format)), picture)


def test_a_pil_image_gives_the_same_answer_twice():
    deep = Image.open(io.BytesIO(cv2.imencode(".png", SMALL[..., ::-1] * np.uint16(16))[1].tobytes()))
    assert np.array_equal(xcad.load_image(deep), xcad.load_image(deep))
    content = encoded(SMALL, "BMP")
    broken = Image.open(io.BytesIO(content[:8192].ljust(len(content), b"\0")))
    assert [code_of(broken), code_of(broken)] == ["damaged_image"] * 2


def test_a_pil_image_that_was_closed_too_early_is_not_called_damaged(lesion_file):
    with Image.open(lesion_file) as image:
        pass
    with pytest.raises(xcad.ImageError, match="was closed"):
        xcad.load_image(image)


def test_padding_after_a_whole_jpeg_does_no_harm():
    content = encoded(SMALL, "JPEG")
    assert np.array_equal(xcad.load_image(content + bytes(5000)), xcad.load_image(content))
    assert xcad.load_image(content).flags.writeable


def test_each_kind_of_bad_file_has_its_code(tmp_path):
    assert code_of(tmp_path / "absent.jpg") == "missing_file"
    assert code_of(tmp_path) == "unreadable_file"
    assert code_of("nul\0.jpg") == "unreadable_file"
    assert code_of(b"") == "empty_file"
    assert code_of(b"a letter, not a picture") == "not_an_image"
    assert code_of(encoded(SMALL, "JPEG")[:-400]) == "damaged_image"
    assert code_of(None, channels="bgr") == "unreadable_image"


def claiming_size(format, side):
    content = bytearray(encoded(SMALL, format))
    if format == "PNG":
        struct.pack_into(">II", content, 16, side, side)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif format == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    elif format == "BMP":
        struct.pack_into("<II", content, 18, side, side)
    elif format == "TIFF":
        for offset in (18, 30):  # the values of the first two tags
            struct.pack_into("<I", content, offset, side)
    else:
        struct.pack_into("<HH", content, 26, side, side)
    return content


def test_the_limits_are_kept_from_the_header_under_a_memory_cap(tmp_path):
    formats = ["JPEG", "PNG", "BMP", "TIFF", "WEBP"]
    lossless, extended = bytearray(encoded(SMALL, "WEBP", lossless=True)), bytearray(encoded(SMALL, "WEBP", xmp=b"-"))
    lossless[21:25], extended[24:30] = b"\xff\xff\xff\x0f", b"\xff\x3f\0" * 2  # both 16,384 pixels a side
    files = [
        lossless,
        extended,
        512 * 2**20 + 1,
        *(claiming_size(format, side) for format in formats for side in (11_000, 16_000)),
    ]
    assert codes_under_a_memory_cap(tmp_path, encoded(SMALL, "WEBP"), files) == ["too_large"] * len(files)


def python(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_a_jpeg_needs_no_extra_and_a_missing_one_says_how_to_install_it(lesion_file):
    script = """
import sys
sys.modules.update(pydicom=None, pi_heif=None, imagecodecs=None)
import xcad
xcad.load_image(sys.argv[1])
assert not {"xcad.dicom", "xcad.heic"} & set(sys.modules)
import xcad.dicom
assert xcad.dicom.patient_id(sys.argv[1]) is None
for content in (bytes(128) + b"DICM", bytes(4) + b"ftypheic"):
    try:
        xcad.load_image(content)
    except xcad.XcadError as error:
        print(error.code, error)
"""
    for line, extra in zip(python(script, lesion_file), ("dicom", "heic"), strict=True):
        assert line.startswith("missing_extra") and line.endswith(f'pip install ".[{extra}]"')


def test_reading_changes_no_setting_of_the_host_and_prints_nothing(tmp_path, lesion_file):
    pytest.importorskip("pi_heif")
    from dicom_files import dicom

    (tmp_path / "dicom").write_bytes(dicom(SMALL, SOPClassUID='"quoted"'))
    script = """
import logging, sys, warnings, cv2, pydicom, pydicom.pixels
from PIL import Image, ImageFile
Image.init()
def settings():
    return repr([
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, Image.ID, Image.EXTENSION, cv2.getNumThreads(),
        [(log.level, log.handlers) for log in map(logging.getLogger, ("", "PIL", "pydicom"))],
        vars(pydicom.config.settings), warnings.filters,
    ])
import xcad
before = settings()
for path in sys.argv[1:]:
    xcad.load_image(path)
assert settings() == before
"""
    assert python(script, lesion_file, tmp_path / "dicom", Path(__file__).with_name("heic") / "plain.heic") == []


def test_a_host_that_lets_pillow_pad_truncated_files_is_told(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(xcad.ImageError, match="LOAD_TRUNCATED_IMAGES"):
        xcad.load_image(encoded(SMALL, "JPEG")[:-400])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_grey_array_is_told_a_way_that_works(dtype):
    levels = SMALL[..., 0].astype(dtype)
    with pytest.raises(xcad.ImageError, match=r"pass PIL\.Image\.fromarray\(array\)"):
        xcad.load_image(levels)
    assert np.array_equal(xcad.load_image(Image.fromarray(levels)), xcad.load_image(encoded(levels, "PNG")))


def test_an_array_must_say_what_it_is():
    assert code_of(SMALL) == "bad_array"
    assert code_of(SMALL, channels="bgra") == "bad_array"
    assert code_of(SMALL / 255, channels="rgb") == "bad_array"
    assert code_of(SMALL[..., 0], channels="rgb") == "bad_array"
    assert code_of(encoded(SMALL, "PNG"), channels="bgr") == "bad_array"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
def test_the_content_decides_the_format(tmp_path, format):
    (tmp_path / "Müller").mkdir()
    for name in ("病変 1.dcm", "病変 2"):
        (tmp_path / "Müller" / name).write_bytes(encoded(SMALL, format))
        assert np.array_equal(xcad.load_image(tmp_path / "Müller" / name), xcad.load_image(encoded(SMALL, format)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
@given(share=st.floats(0, 0.97))
def test_a_truncated_file_is_never_read(format, share):
    content = encoded(SMALL, format)
    with pytest.raises(xcad.ImageError):
        xcad.load_image(content[: int(len(content) * share)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
@given(position=st.integers(0, 400), value=st.integers(0, 255))
def test_a_corrupt_file_gives_a_picture_or_an_image_error(format, position, value):
    content = bytearray(encoded(SMALL, format))
    content[position] = value
    try:
        loaded = xcad.load_image(bytes(content))
    except xcad.ImageError:
        return
    assert (loaded.dtype, loaded.ndim, loaded.shape[2]) == (np.uint8, 3, 3)


def test_a_black_and_white_bmp_is_read_with_one_bit_and_refused_with_eight():
    inside = SMALL[..., 0] < 150
    assert np.array_equal(xcad.load_image(encoded(inside, "BMP"))[..., 0], 255 * inside)
    indexed = Image.fromarray(inside.astype(np.uint8))
    indexed.putpalette([0, 0, 0, 255, 255, 255])
    with pytest.raises(xcad.ImageError, match="black and white BMP"):
        xcad.load_image(encoded(indexed, "BMP"))


def test_a_large_lossless_jpeg_is_diagnosed_as_its_pixels_are(diagnoser):
    imagecodecs, large = pytest.importorskip("imagecodecs"), draw_lesion(size=(1400, 1000))[0]
    content = imagecodecs.jpeg8_encode(large, lossless=True, colorspace="RGB", outcolorspace="RGB")
    assert diagnoser.diagnose(bytes(content)).probabilities == diagnoser.diagnose(large, channels="rgb").probabilities


def test_less_usual_ways_to_pass_a_picture(tmp_path):
    (tmp_path / "lesion.png").write_bytes(content := encoded(SMALL, "PNG"))
    (named_in_bytes,) = os.scandir(bytes(tmp_path))
    every_other_byte = memoryview(np.repeat(np.frombuffer(content, np.uint8), 2))[::2]
    for source in (named_in_bytes, every_other_byte):
        assert np.array_equal(xcad.load_image(source), SMALL)
    assert xcad.load_image(Image.new("La", (4, 4), (90, 255))).tolist() == [[[90] * 3] * 4] * 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_threads_may_share_a_pil_image_that_is_not_loaded_yet(lesion, format):
    content = encoded(lesion, format, quality=100) if format == "JPEG" else encoded(lesion, format)
    expected = xcad.load_image(content)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            shared = Image.open(io.BytesIO(content))
            assert all(np.array_equal(loaded, expected) for loaded in pool.map(xcad.load_image, [shared] * 4))
    assert np.array_equal(pickle.loads(pickle.dumps(shared)), expected)
