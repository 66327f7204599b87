import re

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import xcad
from xcad.drawing import draw_lesion
from xcad.suitability import Frame, direction, has_full_channel, look_at

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def breast_diagnoser():
    with xcad.Diagnoser("breast-mass", "cpu") as diagnoser:
        yield diagnoser


def screenshot():
    screen = np.full((720, 1280, 3), 250, np.uint8)
    cv2.rectangle(screen, (0, 0), (1280, 70), (30, 90, 200), -1)
    for line in range(18):
        cv2.putText(
            screen, f"Appointment {line} is confirmed for the morning", (40, 120 + 32 * line), 0, 0.8, (0, 0, 0), 2
        )
    return screen


def landscape():
    heights = 200 + np.cumsum(RANDOM.normal(0, 4, 600))
    sky = np.linspace((90, 150, 235), (200, 220, 245), 450)[:, None]
    land = cv2.resize(RANDOM.normal(1, 0.3, (110, 150)), (600, 450))[..., None] * (70, 120, 50)
    return np.where((np.arange(450)[:, None] < heights)[..., None], sky, land).clip(0, 255).astype(np.uint8)


def noisy(picture, deviation):
    return np.random.default_rng(0).normal(picture, deviation).clip(0, 255).astype(np.uint8)


def grey(picture):
    return np.repeat(picture[..., 1:2], 3, axis=2)


@pytest.mark.parametrize(
    ("picture", "code"),
    [
        (RANDOM.integers(256, size=(450, 600, 3), dtype=np.uint8), "wrong_kind"),
        (screenshot(), "wrong_kind"),
        (landscape(), "wrong_kind"),
        (grey(draw_lesion()[0]), "wrong_colours"),
    ],
)
def test_what_is_not_dermoscopy_gets_no_diagnosis_unless_forced(diagnoser, picture, code):
    result = diagnoser.diagnose(picture, channels="rgb")
    assert (result.status, result.reason.code, result.diagnosis, result.malignancy) == ("unsuitable", code, None, None)
    assert diagnoser.diagnose(picture, channels="rgb", force=True).warnings[0].code == code


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda picture: cv2.GaussianBlur(picture, (0, 0), 6), "blurred"),
        (lambda picture: picture // 3, "underexposed"),
        (lambda picture: noisy(picture, 10), "grainy"),
        (lambda picture: cv2.convertScaleAbs(picture, alpha=1.65), "overexposed"),
    ],
)
def test_a_poor_photograph_is_diagnosed_with_a_warning(diagnoser, lesion, spoil, code):
    good, poor = (diagnoser.diagnose(picture, channels="rgb") for picture in (lesion, spoil(lesion)))
    assert (good.status, poor.status) == ("ok", "ok")
    assert code in {warning.code for warning in poor.warnings} - {warning.code for warning in good.warnings}


def test_poor_exposure_is_named_before_the_blur_that_it_often_brings(diagnoser, lesion):
    result = diagnoser.diagnose(cv2.GaussianBlur(lesion, (0, 0), 6) // 3, channels="rgb")
    codes = [warning.code for warning in result.warnings]
    assert codes.index("underexposed") < codes.index("blurred")


def says(code, diagnoser, picture):
    return code in {warning.code for warning in diagnoser.diagnose(picture, channels="rgb", force=True).warnings}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_glare_and_a_light_tone_curve_are_hazy(diagnoser, seed):
    clear = draw_lesion(seed)[0]
    glaring, lifted = clear // 2 + 110, (255 * np.sqrt(clear / 255)).astype(np.uint8)
    assert [says("hazy", diagnoser, picture) for picture in (clear, glaring, lifted)] == [False, True, True]


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda picture: picture // 2 + 110, "hazy"),
        (lambda picture: cv2.blur(picture, (7, 7)), "blurred"),
        (lambda picture: noisy(cv2.blur(picture, (9, 9)), 4), "blurred"),
        (lambda picture: noisy(picture, 8), "grainy"),
        (lambda picture: cv2.filter2D(picture, -1, np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])), "grainy"),
        (lambda picture: cv2.addWeighted(picture, 0.4, grey(picture), 0.6, 0), "faded"),
    ],
)
def test_a_real_lesion_seldom_gets_a_flaw_s_warning_without_the_flaw(diagnoser, real_data, spoil, code):
    clear = [xcad.load_image(path) for path in sorted((real_data / "ham10000" / "images").glob("*"))[::50]]
    if not clear:
        pytest.skip("needs the data set ham10000")
    assert np.mean([says(code, diagnoser, picture) for picture in clear]) < 0.05
    assert np.mean([says(code, diagnoser, spoil(picture)) for picture in clear]) > 0.95


MIX_UPS = {
    "BGR": lambda picture: picture[..., ::-1],
    "planar GBR": lambda picture: picture[..., [1, 2, 0]],
    "NV21 for NV12": lambda picture: cv2.cvtColor(
        cv2.cvtColor(picture, cv2.COLOR_RGB2YUV)[..., [0, 2, 1]], cv2.COLOR_YUV2RGB
    ),
    "ARGB for BGRA": lambda picture: with_alpha_first(picture)[..., ::-1],
}


def with_alpha_first(picture):
    return np.dstack([np.full_like(picture[..., 0], 255), picture[..., :2]])


def reason_for(diagnoser, picture):
    reason = diagnoser.diagnose(np.ascontiguousarray(picture), channels="rgb").reason
    return f"{reason.code}: {reason.message}" if reason else ""


@pytest.mark.parametrize("mix_up", MIX_UPS)
@settings(max_examples=5)
@given(seed=st.integers(0, 99))
def test_mixed_up_channels_are_refused_and_named(diagnoser, mix_up, seed):
    picture = MIX_UPS[mix_up](draw_lesion(seed)[0])
    assert re.match(r"wrong_kind: .* channels are mixed up", reason_for(diagnoser, picture))


def as_jpeg_with_alpha_first(picture):
    return cv2.imdecode(
        cv2.imencode(".jpg", with_alpha_first(picture)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])[1], cv2.IMREAD_COLOR
    )[..., ::-1]


@pytest.mark.parametrize("mix_up", [*MIX_UPS.values(), with_alpha_first, as_jpeg_with_alpha_first])
def test_a_real_lesion_is_refused_only_once_its_channels_are_mixed_up(diagnoser, real_data, mix_up):
    sound = [xcad.load_image(path) for path in sorted((real_data / "ham10000" / "images").glob("*"))[::100]]
    if not sound:
        pytest.skip("needs the data set ham10000")
    assert not any("channel" in reason_for(diagnoser, picture) for picture in sound)
    assert np.mean([bool(reason_for(diagnoser, mix_up(picture))) for picture in sound]) > 0.97


def test_a_dark_photograph_is_not_taken_for_one_with_swapped_channels(diagnoser, real_data):
    dark = [xcad.load_image(path) // 3 for path in sorted((real_data / "ham10000" / "images").glob("*"))[::50]]
    if not dark:
        pytest.skip("needs the data set ham10000")
    assert np.mean(["channel" in reason_for(diagnoser, picture) for picture in dark]) <= 0.01


@pytest.mark.parametrize("mix_up", [with_alpha_first, as_jpeg_with_alpha_first])
def test_an_alpha_channel_in_the_place_of_red_is_refused(diagnoser, lesion, mix_up):
    assert reason_for(diagnoser, mix_up(lesion)).startswith("wrong_colours: A colour channel is full")


def test_an_rgba_array_is_not_steered_to_bgra(diagnoser, lesion):
    with pytest.raises(xcad.ImageError, match=r'array\[\.\.\., :3\] as "rgb"'):
        diagnoser.diagnose(cv2.cvtColor(lesion, cv2.COLOR_RGB2RGBA), channels="rgba")


@given(channel=st.integers(0, 2), level=st.integers(245, 255))
def test_a_channel_is_full_only_if_the_lesion_leaves_no_mark_in_it(lesion, channel, level):
    picture = lesion.copy()
    picture[..., channel] = level
    assert has_full_channel(picture)
    picture[200:250, 280:330, channel] = 200
    assert not has_full_channel(picture)


def test_a_small_sharp_lesion_on_smooth_skin_is_not_blurred(diagnoser, real_data):
    paths = [real_data / "isic2017" / "images" / f"ISIC_{number:07}.jpg" for number in range(0, 11_000, 10)]
    if not (pictures := [xcad.load_image(path) for path in paths if path.exists()]):
        pytest.skip("needs the data set isic2017")
    assert np.mean([says("blurred", diagnoser, picture) for picture in pictures]) < 0.03


def test_the_breast_model_refuses_skin_and_describes_a_mass_when_forced(breast_diagnoser, lesion):
    assert breast_diagnoser.diagnose(lesion, channels="rgb").reason.code == "wrong_colours"
    result = breast_diagnoser.diagnose(255 - grey(lesion), channels="rgb", force=True)
    assert list(result.probabilities) == ["MALIGNANT", "BENIGN"] and result.pointing.shape == (16, 16)
    assert [finding.attribute for finding in result.findings] == ["shape", "margin"] and "mass" in result.sentence


@pytest.mark.parametrize("seed", range(4))
def test_the_negative_of_a_drawn_mass_is_named(breast_diagnoser, seed):
    random, glow = np.random.default_rng(seed), 255.0 - draw_lesion(seed, (128, 128))[0][..., 1]
    tissue = cv2.GaussianBlur(random.normal(0, 60, glow.shape), (0, 0), 2) + random.normal(0, 2, glow.shape)
    mass = np.dstack([cv2.GaussianBlur(glow, (0, 0), 4) + tissue] * 3).clip(0, 255).astype(np.uint8)
    for picture, named in ((mass, False), (255 - mass, True)):
        codes = {warning.code for warning in breast_diagnoser.diagnose(picture, channels="rgb", force=True).warnings}
        assert bool(codes & {"negative", "maybe_negative"}) == named


def test_a_spoilt_mammogram_is_never_told_to_be_taken_again(breast_diagnoser):
    mass = cv2.GaussianBlur(255 - grey(draw_lesion()[0]), (0, 0), 12)
    spoilt = (mass // 5, cv2.convertScaleAbs(mass, alpha=3), np.full_like(mass, 255), grey(screenshot()))
    results = [breast_diagnoser.diagnose(picture, channels="rgb", force=True) for picture in spoilt]
    advice = {warning.code: warning.message for result in results for warning in result.warnings}
    assert all("window" in advice[code] for code in ("underexposed", "overexposed", "blurred", "blank", "wrong_kind"))
    assert not any("again" in message for message in advice.values())


def in_round_mask(picture, level):
    height, width = picture.shape[:2]
    inside = cv2.ellipse(np.zeros((height, width), np.uint8), ((width / 2, height / 2), (width, height), 0), 1, -1)
    return np.where(inside[..., None], picture, level).astype(np.uint8)


@settings(max_examples=10)
@given(size=st.tuples(st.integers(64, 900), st.integers(64, 900)), level=st.integers(0, 25))
def test_a_mask_or_padding_is_named_where_training_had_none(breast_diagnoser, size, level):
    mass = cv2.resize(255 - grey(draw_lesion()[0]) // 2, size)
    padded, at_the_edge = (np.pad(mass, ((0, 0), bars, (0, 0)), constant_values=level) for bars in ((40, 40), (40, 0)))
    assert says("masked", breast_diagnoser, in_round_mask(mass, level)) and says("masked", breast_diagnoser, padded)
    assert not any(says("masked", breast_diagnoser, picture) for picture in (mass, at_the_edge, mass // 9))


def test_a_hairline_border_or_a_dermatoscopes_tube_is_no_mask(diagnoser, breast_diagnoser, lesion):
    assert not says("masked", breast_diagnoser, np.pad(grey(lesion), ((2, 2), (2, 2), (0, 0))))
    assert not says("masked", diagnoser, in_round_mask(lesion, 0))


@pytest.mark.parametrize(("size", "warned"), [((1200, 450), True), ((300, 600), True), ((640, 360), False)])
def test_a_frame_that_could_hold_two_pictures_gets_a_warning(diagnoser, lesion, size, warned):
    result = diagnoser.diagnose(cv2.resize(lesion, size), channels="rgb", force=True)
    assert ("elongated" in {warning.code for warning in result.warnings}) == warned


def refused(diagnoser, paths):
    statuses = []
    for path in paths:
        try:
            statuses.append(diagnoser.diagnose(path).status)
        except xcad.ImageError as error:
            if error.code == "missing_extra":
                pytest.skip(str(error))
    if not statuses:
        pytest.skip("needs the data sets ham10000 and cbis-ddsm, and formats")
    return np.mean([status == "unsuitable" for status in statuses])


def test_real_pictures_are_told_apart(diagnoser, breast_diagnoser, real_data):
    skin, masses = (sorted((real_data / name / "images").glob("*"))[::20] for name in ("ham10000", "cbis-ddsm"))
    files = sorted((real_data / "formats").glob("*/*"))
    assert refused(diagnoser, [path for path in files if path.parent.name == "dicom-dermoscopy"]) == 0
    assert refused(diagnoser, [path for path in files if path.parent.name != "dicom-dermoscopy"]) >= 0.95
    assert refused(diagnoser, skin) <= 0.01
    assert refused(diagnoser, masses) >= 0.95
    assert refused(breast_diagnoser, skin) >= 0.99


@given(levels=arrays(np.int16, 32), gain=st.floats(1e-3, 1e3))
def test_a_summary_s_direction_is_the_same_at_any_strength(levels, gain):
    summary = levels.astype(np.float32)
    assert direction(np.float32(gain) * summary) == pytest.approx(direction(summary), abs=1e-5)
    assert np.linalg.norm(direction(summary)) == pytest.approx(float(summary.any()), abs=1e-5)


@given(height=st.integers(1, 300), width=st.integers(1, 300))
def test_a_frame_keeps_the_corners_and_the_look(lesion, height, width):
    picture = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    frame, down, across = Frame.of(picture), height // 64, width // 64
    assert set(frame.corners) == set(picture[np.ix_([down, -1 - down], [across, -1 - across])].ravel())
    assert look_at(frame.thumbnail, lesion) == look_at(picture, lesion)
