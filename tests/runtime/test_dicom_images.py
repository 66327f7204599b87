import io
import struct
import zlib

import numpy as np
import pytest
from dicom_files import COLOUR, DEEP_GREY, GREY, YBR, dicom, imagecodecs, item, jpeg, packed_422, pydicom, uid
from hypothesis import given
from hypothesis import strategies as st
from memory_cap import codes_under_a_memory_cap
from PIL import Image, ImageCms

import xcad
from xcad.dicom import is_dicom, patient_id
from xcad.images import read_pixels


def unmarked_rgb_jpeg():
    """Nothing in the stream says that it isn't YBR."""
    stream = bytes(imagecodecs.jpeg8_encode(COLOUR, 98, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444"))
    return without_jfif(stream)


def without_jfif(stream):
    assert stream[6:10] == b"JFIF"
    return stream[:2] + stream[20:]


def lossless_jpeg(values, bits):
    return imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits)


def jpeg_2000(values, form="j2k", **options):
    return imagecodecs.jpeg2k_encode(values, codecformat=form, reversible=True, **options)


SIGNED = DEEP_GREY.astype(np.int16) - 2048
COLOUR_FILES = {
    "explicit": dicom(COLOUR),
    "implicit": dicom(COLOUR, syntax=uid.ImplicitVRLittleEndian),
    "deflated": dicom(COLOUR, syntax=uid.DeflatedExplicitVRLittleEndian),
    "big endian": dicom((COLOUR * np.uint16(256)).astype(">u2"), syntax=uid.ExplicitVRBigEndian),
    "planar": dicom(COLOUR, stream=COLOUR.transpose(2, 0, 1).tobytes(), PlanarConfiguration=1),
    "12 bits in 16": dicom(COLOUR.astype(np.uint16) * 16),
    "ybr": dicom(YBR, "YBR_FULL"),
    "ybr 422": dicom(YBR, "YBR_FULL_422", stream=packed_422(YBR)),
    "rle": dicom(COLOUR, syntax=uid.RLELossless),
    "rle ybr": dicom(YBR, "YBR_FULL", uid.RLELossless),
    "jpeg": dicom(COLOUR, "YBR_FULL_422", uid.JPEGBaseline8Bit, jpeg(COLOUR, subsampling=1)),
    "jpeg called rgb": dicom(COLOUR, "RGB", uid.JPEGBaseline8Bit, jpeg(COLOUR, subsampling=0)),
    "bare jpeg called rgb": dicom(COLOUR, "RGB", uid.JPEGBaseline8Bit, without_jfif(jpeg(COLOUR, subsampling=1))),
    "bare jpeg in rgb": dicom(COLOUR, "RGB", uid.JPEGBaseline8Bit, unmarked_rgb_jpeg()),
    "lossless jpeg": dicom(COLOUR, "RGB", uid.JPEGLosslessSV1, lossless_jpeg(COLOUR, 8)),
    "lossless jpeg ybr": dicom(YBR, "YBR_FULL", uid.JPEGLosslessSV1, lossless_jpeg(YBR, 8)),
    "jpeg-ls": dicom(COLOUR, "RGB", uid.JPEGLSLossless, imagecodecs.jpegls_encode(COLOUR)),
    "jpeg 2000": dicom(COLOUR, "YBR_RCT", uid.JPEG2000Lossless, jpeg_2000(COLOUR)),
    "jpeg 2000 in boxes": dicom(COLOUR, "RGB", uid.JPEG2000Lossless, jpeg_2000(COLOUR, "jp2")),
    "jpeg 2000 ybr": dicom(YBR, "YBR_FULL", uid.JPEG2000Lossless, jpeg_2000(YBR, mct=False)),
    "jpeg 2000 called ybr": dicom(COLOUR, "YBR_FULL", uid.JPEG2000Lossless, jpeg_2000(COLOUR)),
}
GREY_FILES = {
    "grey": dicom(GREY, "MONOCHROME2"),
    "grey inverted": dicom(4095 - DEEP_GREY, "MONOCHROME1", BitsStored=12),
    "grey 12 bits in 16": dicom(DEEP_GREY, "MONOCHROME2"),
    "grey signed": dicom(SIGNED, "MONOCHROME2", BitsStored=12),
    "grey negative slope": dicom(4095 - DEEP_GREY, "MONOCHROME2", RescaleSlope=-2, RescaleIntercept=5),
    "grey jpeg": dicom(GREY, "MONOCHROME2", uid.JPEGBaseline8Bit, jpeg(GREY)),
    "grey 12-bit jpeg": dicom(
        DEEP_GREY, "MONOCHROME2", uid.JPEGExtended12Bit, imagecodecs.jpeg8_encode(DEEP_GREY, 99), BitsStored=12
    ),
    "grey lossless jpeg": dicom(SIGNED, "MONOCHROME2", uid.JPEGLosslessSV1, lossless_jpeg(SIGNED.view("u2"), 16)),
    "grey jpeg-ls": dicom(SIGNED, "MONOCHROME2", uid.JPEGLSLossless, imagecodecs.jpegls_encode(SIGNED.view("u2"))),
    "grey jpeg 2000": dicom(SIGNED, "MONOCHROME2", uid.JPEG2000Lossless, jpeg_2000(SIGNED)),
}
FILES = COLOUR_FILES | GREY_FILES
ONE_FOR_EACH_DECODER = ["implicit", "deflated", "rle", "jpeg", "lossless jpeg", "jpeg-ls", "jpeg 2000", "grey signed"]


def error_of(content):
    with pytest.raises(xcad.ImageError) as raised:
        xcad.load_image(content)
    return raised.value


def difference(content, expected):
    return np.abs(xcad.load_image(content) - np.atleast_3d(expected).astype(float)).mean()


@pytest.mark.filterwarnings("error")  # a warning would be printed in the host
@pytest.mark.parametrize("name", FILES)
def test_each_encoding_gives_the_picture(name):
    assert difference(FILES[name], COLOUR if name in COLOUR_FILES else GREY) < 1.5


def test_png_rgb_and_ybr_give_one_diagnosis(diagnoser, lesion, tmp_path):
    Image.fromarray(lesion).save(tmp_path / "lesion.png")
    (tmp_path / "IM000001").write_bytes(dicom(lesion))
    ybr = pydicom.pixels.convert_color_space(lesion, "RGB", "YBR_FULL")
    (tmp_path / "misnamed.jpg").write_bytes(dicom(ybr, "YBR_FULL_422", stream=packed_422(ybr)))
    png, rgb, ybr = (
        diagnoser.diagnose(tmp_path / name, force=True) for name in ("lesion.png", "IM000001", "misnamed.jpg")
    )
    assert rgb.probabilities == png.probabilities
    assert ybr.diagnosis.code == png.diagnosis.code
    assert ybr.probabilities == pytest.approx(png.probabilities, abs=0.1)


def test_a_raw_mammogram_is_warned_of_and_scored_like_any_other():
    def warnings_and_scores(intent):
        result = diagnoser.diagnose(dicom(DEEP_GREY, "MONOCHROME2", PresentationIntentType=intent), force=True)
        return {warning.code for warning in result.warnings}, result.probabilities

    with xcad.Diagnoser("breast-mass", "cpu") as diagnoser:
        codes, scores = warnings_and_scores("FOR PRESENTATION")
        assert "raw" not in codes and warnings_and_scores("") == (codes, scores)
        for spelling in ("FOR PROCESSING", "For Processing", "FOR_PROCESSING"):
            assert warnings_and_scores(spelling) == (codes | {"raw"}, scores)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_the_first_window_is_applied_after_rescaling(function):
    window = {"WindowCenter": [3000, 10], "WindowWidth": [3000, 10], "VOILUTFunction": function}
    content = dicom(DEEP_GREY, "MONOCHROME2", RescaleSlope=2, RescaleIntercept=-1000, **window)
    header = pydicom.dcmread(io.BytesIO(content))
    expected = pydicom.pixels.apply_windowing(pydicom.pixels.apply_modality_lut(DEEP_GREY, header), header)
    assert difference(content, 255 * (expected - expected.min()) / np.ptp(expected)) < 0.5


@pytest.mark.parametrize("sequence", ["ModalityLUTSequence", "VOILUTSequence"])
def test_a_look_up_table_is_applied(sequence):
    table = item()
    table.add_new("LUTDescriptor", "US", [4081, 10, 16])
    table.add_new("LUTData", "OW", np.rint(65535 * np.linspace(0, 1, 4081) ** 2).astype("<u2").tobytes())
    assert difference(dicom(DEEP_GREY + 10, "MONOCHROME2", **{sequence: [table]}), 255 * (GREY / 255) ** 2) < 0.5


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_a_look_up_table_may_start_below_zero(syntax):
    table = item()
    table.add_new("LUTDescriptor", "SS", [4081, -1024, 16])
    table.add_new("LUTData", "OW", np.rint(65535 * np.linspace(0, 1, 4081) ** 2).astype("<u2").tobytes())
    content = dicom(DEEP_GREY, "MONOCHROME2", syntax, RescaleIntercept=-1024, VOILUTSequence=[table])
    assert difference(content, 255 * (GREY / 255) ** 2) < 0.5


@pytest.mark.parametrize("kind", ["Shared", "PerFrame"])
def test_an_enhanced_image_s_rescale_and_window_are_applied(kind):
    rescale, window = {"RescaleSlope": 2, "RescaleIntercept": -1000}, {"WindowCenter": 3000, "WindowWidth": 3000}
    group = item(PixelValueTransformationSequence=[item(**rescale)], FrameVOILUTSequence=[item(**window)])
    content = dicom(DEEP_GREY, "MONOCHROME2", **{f"{kind}FunctionalGroupsSequence": [group]})
    assert difference(content, read_pixels(dicom(DEEP_GREY, "MONOCHROME2", **rescale, **window))) == 0


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -32768), ("i2", -2000), ("u2", 65535)])
def test_padding_is_black_and_does_not_flatten_the_picture(dtype, fill):
    padded = np.pad(DEEP_GREY.astype(dtype), 4, constant_values=fill)
    assert difference(dicom(padded, "MONOCHROME2", PixelPaddingValue=fill % 2**16), np.pad(GREY, 4)) == 0


def test_bits_that_are_stored_high_in_their_word_are_refused():
    with pytest.raises(xcad.ImageError, match="12 bits up to bit 15"):
        xcad.load_image(dicom(DEEP_GREY << 4, "MONOCHROME2", BitsStored=12, HighBit=15))


def test_colour_of_under_eight_bits_keeps_its_brightness():
    assert difference(dicom(COLOUR >> 2, BitsStored=6), COLOUR) < 2


def test_eight_bit_grey_keeps_its_levels():
    assert difference(dicom(GREY // 2 + 30, "MONOCHROME2"), GREY // 2 + 30) == 0


def test_a_palette_is_applied():
    indexed = Image.fromarray(COLOUR).quantize(256)
    palette, tables = np.reshape(indexed.getpalette(), (-1, 3)).astype("<u2") * 257, {}
    for channel, values in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tables[f"{channel}PaletteColorLookupTableDescriptor"] = [len(palette), 0, 16]
        tables[f"{channel}PaletteColorLookupTableData"] = values.tobytes()
    assert difference(dicom(np.asarray(indexed), "PALETTE COLOR", **tables), np.asarray(indexed.convert("RGB"))) == 0


def test_an_8_bit_palette_that_would_wrap_round_is_refused():
    tables = {}
    for channel in ("Red", "Green", "Blue"):
        tables[f"{channel}PaletteColorLookupTableDescriptor"] = [4096, 0, 8]
        tables[f"{channel}PaletteColorLookupTableData"] = np.arange(256, dtype="u1").repeat(16).tobytes()
    with pytest.raises(xcad.ImageError, match="more than 256 colours"):
        xcad.load_image(dicom(DEEP_GREY, "PALETTE COLOR", BitsStored=12, **tables))


LOSSLESS_WRITERS = [
    (uid.ExplicitVRLittleEndian, np.ndarray.tobytes),
    (uid.JPEGLosslessSV1, lambda values: lossless_jpeg(values, 16)),
    (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    (uid.JPEG2000Lossless, jpeg_2000),
]


@pytest.mark.parametrize(("syntax", "encode"), LOSSLESS_WRITERS)
@given(stored=st.integers(9, 15))
def test_a_picture_with_more_bits_than_its_header_says_is_refused(syntax, encode, stored):
    values = GREY.astype(np.uint16) << (stored - 7)
    with pytest.raises(xcad.ImageError, match="don't fit its BitsStored"):
        xcad.load_image(dicom(values, "MONOCHROME2", syntax, encode(values), BitsStored=stored))


def test_a_stream_whose_sign_is_not_the_headers_is_read_right_or_refused():
    unextended, wrapped = SIGNED.view(np.uint16) & 4095, DEEP_GREY.astype(np.int16) << 4 >> 4
    for content in (
        dicom(unextended, "MONOCHROME2", BitsStored=12, PixelRepresentation=1),
        dicom(DEEP_GREY, "MONOCHROME2", uid.JPEGLosslessSV1, lossless_jpeg(DEEP_GREY, 12), PixelRepresentation=1),
        dicom(DEEP_GREY, "MONOCHROME2", uid.JPEG2000Lossless, jpeg_2000(wrapped, bitspersample=12), BitsStored=12),
    ):
        assert np.array_equal(xcad.load_image(content)[..., 0], GREY)
    for content in (
        dicom(SIGNED, "MONOCHROME2", uid.JPEGLosslessSV1, lossless_jpeg(unextended, 12)),
        dicom(DEEP_GREY, "MONOCHROME2", uid.JPEG2000Lossless, jpeg_2000(SIGNED), BitsStored=12),
    ):
        with pytest.raises(xcad.ImageError, match="don't fit its BitsStored"):
            xcad.load_image(content)


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence"])
def test_a_look_up_table_that_was_emptied_is_none(keyword):
    assert np.array_equal(xcad.load_image(dicom(DEEP_GREY, "MONOCHROME2", **{keyword: [item()]}))[..., 0], GREY)


@pytest.mark.parametrize(("syntax", "encode"), LOSSLESS_WRITERS)
def test_an_overlay_above_the_stored_bits_is_left_out(syntax, encode):
    marked = DEEP_GREY.copy()
    marked[10:20, 10:50] |= 0x8000
    content = dicom(marked, "MONOCHROME2", syntax, encode(marked), BitsStored=12)
    assert np.array_equal(xcad.load_image(content)[..., 0], GREY)


def test_a_colour_profile_is_applied_from_the_header_or_the_jpeg():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    stored = COLOUR[..., ::-1].copy()
    assert difference(dicom(stored, ICCProfile=swapped), COLOUR) < 1
    assert difference(dicom(stored, OpticalPathSequence=[item(ICCProfile=swapped)]), COLOUR) < 1
    stream = jpeg(stored, icc_profile=swapped, subsampling=1)
    assert difference(dicom(stored, "YBR_FULL_422", uid.JPEGBaseline8Bit, stream), COLOUR) < 1.5


def test_a_large_jpeg_is_decoded_at_reduced_size(lesion):
    stream = jpeg(lesion)
    reduced = read_pixels(dicom(lesion, "YBR_FULL_422", uid.JPEGBaseline8Bit, stream), min_side=100)
    assert reduced.shape == (113, 150, 3)
    assert np.array_equal(reduced, read_pixels(stream, min_side=100))


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (dicom(COLOUR, PixelData=None), "not_an_image", "no pixel data"),
        (dicom(COLOUR, stream=COLOUR.tobytes() * 2, NumberOfFrames=2), "unreadable_image", "2 frames"),
        (dicom(COLOUR, "HSV"), "unreadable_image", "HSV"),
        (dicom(GREY.astype("u4"), "MONOCHROME2"), "unreadable_image", "32 bits"),
        (dicom(COLOUR, "YBR_PARTIAL_420", uid.MPEG2MPML, b"film"), "unreadable_image", "MPEG2"),
        (dicom(COLOUR, Rows=None), "damaged_image", "Rows"),
        (dicom(COLOUR, Columns=95), "damaged_image", "header describes"),
        (dicom(COLOUR, "RGB", uid.JPEGBaseline8Bit, jpeg(COLOUR), Rows=70), "damaged_image", "header describes"),
        (dicom(GREY, "MONOCHROME2", RescaleSlope="1e308"), "damaged_image", "not numbers"),
        (dicom(COLOUR, Rows=11_000, Columns=11_000), "too_large", "120 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_one_whole_picture_is_refused_with_the_cause(content, code, words):
    error = error_of(content)
    assert (error.code, words in str(error)) == (code, True), error


def deflated_zeros(mebibytes, **attributes):
    """A small file whose pixel data inflates to that many MiB."""
    template = dicom(COLOUR, syntax=uid.DeflatedExplicitVRLittleEndian, **attributes)
    start = 144 + struct.unpack_from("<I", template, 140)[0]
    header = zlib.decompress(template[start:], -15)[: -COLOUR.size - 4] + struct.pack("<I", mebibytes * 2**20)
    deflater = zlib.compressobj(wbits=-15)
    header, block = (deflater.compress(part) + deflater.flush(zlib.Z_FULL_FLUSH) for part in (header, bytes(2**20)))
    return template[:start] + header + block * mebibytes + deflater.flush()


def test_huge_pictures_are_refused_under_a_memory_cap(tmp_path):
    progressive, wavelets = bytearray(jpeg(COLOUR, progressive=True)), bytearray(jpeg_2000(COLOUR))
    struct.pack_into(">HH", progressive, progressive.index(b"\xff\xc2") + 5, 60_000, 60_000)
    struct.pack_into(">II", wavelets, 8, 60_000, 60_000)
    files = [
        deflated_zeros(3072, Rows=32768, Columns=32768),
        deflated_zeros(600, Rows=10240, Columns=10240, BitsAllocated=16),
        deflated_zeros(3072),
        dicom(COLOUR, "RGB", uid.JPEGLosslessSV1, progressive),
        dicom(COLOUR, "RGB", uid.JPEG2000, wavelets),
    ]
    assert codes_under_a_memory_cap(tmp_path, FILES["jpeg 2000"], files) == ["too_large"] * 2 + ["damaged_image"] * 3


def test_a_header_that_runs_into_zeros_is_given_up():
    open_sequence = b"\x08\x00\x18\x22SQ\0\0\xff\xff\xff\xff"
    content = FILES["explicit"]
    assert (
        error_of(content[: content.index(b"\x20\x00\x0d\x00")] + open_sequence + bytes(2**24)).code == "damaged_image"
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ONE_FOR_EACH_DECODER)
@given(data=st.data())
def test_a_truncated_file_is_never_read(name, data):
    content = FILES[name]
    length = data.draw(st.integers(1, 600) | st.integers(1, len(content) - 3))
    assert error_of(content[:length]).code in ("damaged_image", "not_an_image", "unreadable_image")


@pytest.mark.parametrize("name", ["deflated", "rle", "jpeg", "lossless jpeg", "jpeg-ls", "jpeg 2000"])
@given(share=st.floats(0.3, 0.9))
def test_a_half_copied_file_that_ends_in_zeros_is_never_read(name, share):
    content = FILES[name]
    assert error_of(content[: int(len(content) * share)].ljust(len(content), b"\0")).code == "damaged_image"


@pytest.mark.parametrize("name", ["explicit", "ybr", "ybr 422", "grey 12 bits in 16"])
def test_uncompressed_pixels_that_break_off_into_zeros_are_never_read(name):
    content = FILES[name]
    assert error_of(content[:8192].ljust(len(content), b"\0")).code == "damaged_image"


@pytest.mark.parametrize(
    ("syntax", "stream"),
    [
        (uid.JPEGBaseline8Bit, jpeg(COLOUR)),
        (uid.JPEGLosslessSV1, lossless_jpeg(COLOUR, 8)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(COLOUR)),
        (uid.JPEG2000, jpeg_2000(COLOUR)),
    ],
    ids=["jpeg", "lossless jpeg", "jpeg-ls", "jpeg 2000"],
)
def test_a_truncated_stream_in_a_whole_file_is_never_read(syntax, stream):
    assert error_of(dicom(COLOUR, "RGB", syntax, stream[:-500])).code == "damaged_image"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ONE_FOR_EACH_DECODER)
@given(changes=st.lists(st.tuples(st.integers(132, 800), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_corrupt_file_gives_a_picture_or_an_image_error(name, changes, capfd):
    content = bytearray(FILES[name])
    for position, value in changes:
        content[position] = value
    try:
        loaded = xcad.load_image(bytes(content))
        assert (loaded.dtype, loaded.shape) == (np.uint8, COLOUR.shape)
    except xcad.ImageError as error:
        assert "\n" not in str(error)
    assert capfd.readouterr() == ("", "")


def test_the_patient_id_comes_from_a_path_or_bytes(tmp_path):
    content = dicom(COLOUR, SpecificCharacterSet="ISO_IR 100", PatientID="Ü-17")
    (tmp_path / "病変").write_bytes(content)
    assert is_dicom(tmp_path / "病変")
    assert patient_id(tmp_path / "病変") == patient_id(content) == "Ü-17"
    assert patient_id(FILES["deflated"]) is None
    for other in (jpeg(COLOUR), b"", tmp_path, tmp_path / "absent"):
        assert (is_dicom(other), patient_id(other)) == (False, None)
