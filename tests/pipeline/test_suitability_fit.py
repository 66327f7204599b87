"""How export fits the suitability check."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import xcad
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad.suitability import WHITENING, Axis, Suitability, direction, distance, look_at
from xcad_benchmarks.perturbations import perturb
from xcad_export.flaws import OF_PHOTOGRAPHS, SWAPPED_CHANNELS, fit_axis
from xcad_export.limits import upper_limit
from xcad_export.parity import run_on_cpu
from xcad_export.suitability import fit_suitability
from xcad_training.artefacts import dark_surround
from xcad_training.datasets import in_split, load_samples
from xcad_training.images import preprocessed


def test_a_surround_is_usual_only_for_a_model_that_trained_with_some(data, exported, tmp_path):
    bundle, random = Bundle(exported), np.random.default_rng(0)
    training = in_split(load_samples(data, ["ham10000"]), "train")
    framed = [bundle.preprocessing.apply(dark_surround(sample.pixels(), random)) for sample in training]
    outputs, distances = run_on_cpu(bundle, "int8", framed), []
    for share in (0, 0.06):
        bundle.manifest["recipe"]["diagnosis"]["augmentation"]["artefacts"] = share
        fit_suitability(bundle, 10 * training, outputs, tmp_path)
        whitening = np.load(tmp_path / WHITENING)
        distances.append(np.median([distance(whitening, each.summary, direction) for each in outputs]))
    assert distances[0] > 1.5 * distances[1]


@pytest.mark.parametrize("framed", [0, 3])
def test_masks_are_rare_only_if_the_training_images_have_none(data, exported, tmp_path, caplog, framed):
    caplog.set_level("INFO", "xcad")
    bundle, training = Bundle(exported), in_split(load_samples(data, ["ham10000"]), "train")
    for index in range(framed):
        Image.fromarray(np.pad(training[index].pixels(), ((20, 20), (0, 0), (0, 0)))).save(tmp_path / f"{index}.png")
        training[index] = replace(training[index], image=tmp_path / f"{index}.png")
    outputs = run_on_cpu(bundle, "int8", [bundle.preprocessing.apply(sample.pixels()) for sample in training[-5:]])
    assert fit_suitability(bundle, training, outputs, tmp_path)["masks_are_rare"] == (not framed)
    assert ("won't warn of black corners" in caplog.text) == bool(framed)


def as_pictures(samples, folder, change):
    for index, sample in enumerate(samples):
        Image.fromarray(change(index, sample.pixels())).save(folder / f"{sample.name}.png")
    return [replace(sample, image=folder / f"{sample.name}.png") for sample in samples]


def fitted_limits(bundle, samples, folder):
    validated = run_on_cpu(bundle, "int8", preprocessed(in_split(samples, "val"), bundle.preprocessing))
    return fit_suitability(bundle, in_split(samples, "train"), validated, folder)


@pytest.mark.parametrize("full", [0, 3])
def test_full_channels_are_refused_only_if_the_training_images_have_none(data, exported, tmp_path, caplog, full):
    def with_full_red(picture):
        return picture | np.uint8([255, 0, 0])

    bundle, drawn = Bundle(exported), load_samples(data, ["ham10000"])
    training = in_split(drawn, "train")
    training[:full] = as_pictures(training[:full], tmp_path, lambda _, picture: with_full_red(picture))
    caplog.set_level("INFO", "xcad")
    limits = fitted_limits(bundle, training + in_split(drawn, "val"), tmp_path)
    assert ("won't refuse a full colour channel" in caplog.text) == bool(full)
    bundle.manifest["suitability"] = limits | {"foreign": np.inf, "swapped_channels": None}
    picture = with_full_red(draw_lesion()[0])
    [outputs] = run_on_cpu(bundle, "int8", [bundle.preprocessing.apply(picture)])
    reason, _ = Suitability(bundle).judge(look_at(picture, picture), outputs.summary, picture)
    assert (reason and reason.code) == (None if full else "wrong_colours")


@pytest.mark.parametrize("mixed", [False, True])
def test_negatives_are_told_apart_unless_the_data_has_both_polarities(data, tmp_path, caplog, mixed):
    caplog.set_level("INFO", "xcad")

    def in_grey(index, picture):
        return picture[..., 1] if mixed and index % 2 else 255 - picture[..., 1]

    bundle, samples = Bundle("breast-mass"), as_pictures(load_samples(data, ["ham10000"]), tmp_path, in_grey)
    limits = fitted_limits(bundle, samples, tmp_path)
    assert (limits["negatives"] is None) == ("no learnt check for negatives" in caplog.text) == mixed
    bundle.manifest["suitability"] |= {"negatives": limits["negatives"], "foreign": np.inf}
    for inverted in (False, True):
        pictures = [255 - each.pixels() if inverted else each.pixels() for each in in_split(samples, "test")]
        outputs = run_on_cpu(bundle, "int8", map(bundle.preprocessing.apply, pictures))
        for picture, each in zip(pictures, outputs, strict=True):
            reason, doubts = Suitability(bundle).judge(look_at(picture, picture), each.summary)
            codes = {notice.code for notice in (reason, *doubts) if notice}
            assert bool(codes & {"negative", "maybe_negative"}) == (inverted and not mixed)


def test_the_training_images_are_usual_in_fp32_too(data, tmp_path):
    bundle = Bundle("breast-mass")
    samples = as_pictures(load_samples(data, ["ham10000"]), tmp_path, lambda _, picture: 255 - picture[..., 1])
    fitted_limits(bundle, samples, tmp_path)
    whitening = np.load(tmp_path / WHITENING)
    pictures = list(preprocessed(in_split(samples, "train"), bundle.preprocessing))
    fp32, int8 = (
        np.mean([distance(whitening, each.summary, direction) for each in run_on_cpu(bundle, precision, pictures)])
        for precision in ("fp32", "int8")
    )
    assert fp32 < 2 * int8  # nine times, after a fit through INT8 alone


@pytest.mark.parametrize(("model", "data_set"), [("dermoscopy", "ham10000"), ("breast-mass", "cbis-ddsm")])
def test_a_shipped_model_refuses_few_real_images_in_fp32(real_data, model, data_set):
    if not (real_data / data_set).is_dir():
        pytest.skip(f"needs the data set {data_set}")
    samples = in_split(load_samples(real_data, [data_set]), "val")
    with xcad.Diagnoser(model, "cpu", "fp32") as diagnoser:
        assert np.mean([diagnoser.diagnose(sample.image).status != "ok" for sample in samples]) <= 0.01


@pytest.fixture(scope="module")
def brown(data, tmp_path_factory):
    """Lesions of one colour. Among the seven colours of `data`, a faded one would be nothing odd."""
    folder = tmp_path_factory.mktemp("brown")
    return as_pictures(load_samples(data, ["ham10000"]), folder, lambda index, _: draw_lesion(index, (128, 96))[0])


@pytest.fixture(scope="module")
def skin_limits(brown, tmp_path_factory):
    return fitted_limits(Bundle("dermoscopy"), brown, tmp_path_factory.mktemp("limits"))


@pytest.mark.parametrize(
    ("flaw", "change"),
    [
        ("haze", "Glare"),
        ("blur", "Defocus"),
        ("grain", "Sensor noise"),
        ("grain", "Sharpening"),
        ("fading", "Half the saturation"),
        ("swapped_channels", "Red and blue swapped"),
    ],
)
def test_a_camera_s_flaws_are_fitted_for_colour_pictures(brown, bundle, skin_limits, flaw, change):
    axis, tested = Axis(skin_limits[flaw]), in_split(brown, "test")
    for flawed in (False, True):
        pictures = [perturb(each, each.pixels())[change] if flawed else each.pixels() for each in tested]
        outputs = run_on_cpu(bundle, "int8", map(bundle.preprocessing.apply, pictures))
        found = np.mean([axis.verdict(each.summary) is not None for each in outputs])
        assert found == pytest.approx(int(flawed), abs=0.15)


def test_a_few_hundred_real_images_keep_every_check(bundle, real_data, tmp_path):
    if not (real_data / "isic2017").is_dir():
        pytest.skip("needs the data set isic2017")
    samples = in_split(load_samples(real_data, ["isic2017"]), "train")
    validated = run_on_cpu(bundle, "int8", preprocessed(samples[1::40], bundle.preprocessing))
    limits = fit_suitability(bundle, samples[::10], validated, tmp_path)
    assert [flaw.name for flaw in (*OF_PHOTOGRAPHS, SWAPPED_CHANNELS) if limits[flaw.name] is None] == []


def test_a_few_dozen_real_images_are_enough_to_notice_bgr(bundle, real_data, tmp_path):
    if not (real_data / "isic2017").is_dir():
        pytest.skip("needs the data set isic2017")
    samples = in_split(load_samples(real_data, ["isic2017"]), "train")
    validated = run_on_cpu(bundle, "int8", preprocessed(samples[1::230], bundle.preprocessing))
    draws = [samples[first::60] for first in (0, 3, 4, 5)]  # several, since one odd picture sways a single fit
    axes = [Axis(fit_suitability(bundle, draw, validated, tmp_path)["swapped_channels"]) for draw in draws]
    pictures = list(preprocessed(samples[2::20], bundle.preprocessing))
    sound, swapped = (
        np.mean([bool(axis.verdict(each.summary)) for each in run_on_cpu(bundle, "int8", shown) for axis in axes])
        for shown in (pictures, [picture[..., ::-1].copy() for picture in pictures])
    )
    assert sound <= 0.05 and swapped >= 0.8


@settings(max_examples=20)
@given(validation=st.integers(2, 49), seed=st.integers(0, 99))
def test_few_validation_images_neither_lose_a_clear_check_nor_make_it_cry_wolf(validation, seed):
    sound, flawed, validated, new = np.random.default_rng(seed).normal(size=(4, 200, 64))
    flawed[:, 0] += 5
    fit = fit_axis(SWAPPED_CHANNELS, sound, flawed, validated[:validation], validation * ["clinic"])
    assert np.mean(new @ fit["axis"] > fit["likely"]) < 0.05
    assert np.mean(flawed @ fit["axis"] > fit["likely"]) > 0.9


@pytest.mark.parametrize(("past", "refusal", "warned"), [(0, None, False), (1, None, True), (2, "wrong_kind", False)])
def test_swapped_channels_are_warned_of_until_they_are_sure(past, refusal, warned):
    bundle, picture = Bundle("dermoscopy"), draw_lesion()[0]
    [outputs] = run_on_cpu(bundle, "int8", [bundle.preprocessing.apply(picture)])
    own = direction(outputs.summary).tolist()  # on which the picture lies at 1
    bundle.manifest["suitability"]["swapped_channels"] = {"axis": own, "likely": 1.5 - past, "sure": 2.5 - past}
    reason, doubts = Suitability(bundle).judge(look_at(picture, picture), outputs.summary)
    assert (reason and reason.code, "maybe_swapped" in {doubt.code for doubt in doubts}) == (refusal, warned)


@given(shift=st.floats(0, 20), seed=st.integers(0, 99))
def test_a_limit_is_as_rare_in_a_small_data_set_as_in_a_large_one(shift, seed):
    values, names = np.random.default_rng(seed).normal(size=5200), np.repeat(["large", "small"], [5000, 200])
    values[names == "small"] += shift
    assert np.mean(values[names == "small"] > upper_limit(values, 2, names.tolist())) < 0.06


def test_a_handful_of_images_gets_no_limit_of_its_own():
    values = np.append(np.random.default_rng(0).normal(size=500), [5, 50])
    assert upper_limit(values, 2, 500 * ["large"] + 2 * ["tiny"]) == upper_limit(values, 2) < 10


def test_a_small_data_set_s_look_is_not_unusual(data, exported, tmp_path):
    bundle, drawn = Bundle(exported), load_samples(data, ["ham10000"])
    striped = as_pictures(
        drawn, tmp_path, lambda _, picture: picture // np.resize(np.uint8([1, 1, 1, 2]), (len(picture), 1, 1))
    )
    large, small = (
        run_on_cpu(bundle, "int8", preprocessed(in_split(each, "val"), bundle.preprocessing))
        for each in (drawn, striped)
    )
    validated, names = 200 * large + 5 * small, 200 * len(large) * ["large"] + 5 * len(small) * ["small"]
    for data_sets, usual in (((), False), (names, True)):
        limits = fit_suitability(bundle, in_split(drawn, "train"), validated, tmp_path, data_sets)
        far = np.median([distance(np.load(tmp_path / WHITENING), each.summary, direction) for each in small])
        assert (far < limits["unusual"]) == (far < limits["foreign"]) == usual


def test_stray_grey_pictures_in_a_small_data_set_do_not_let_grey_ones_in(data, exported, tmp_path):
    bundle, drawn = Bundle(exported), in_split(load_samples(data, ["ham10000"]), "train")
    stray = as_pictures(drawn[:2], tmp_path, lambda _, picture: picture[..., 1])
    small = [replace(each, data_set="small") for each in (*stray, *drawn, *drawn[:6])]
    validated = run_on_cpu(bundle, "int8", preprocessed(drawn[:9], bundle.preprocessing))
    assert fit_suitability(bundle, 9 * drawn + small, validated, tmp_path)["colours"] == "colour"


def test_export_says_so_if_it_takes_both_grey_and_coloured_pictures(data, exported, tmp_path, caplog):
    caplog.set_level("INFO", "xcad")
    drawn = load_samples(data, ["ham10000"])
    mixed = as_pictures(drawn, tmp_path, lambda index, picture: picture[..., 1] if index % 2 else picture)
    assert fitted_limits(Bundle(exported), mixed, tmp_path)["colours"] == "any"
    assert "won't refuse a picture for being grey or in colour" in caplog.text


def test_colour_pictures_get_no_axis_for_negatives(skin_limits):
    assert "negatives" not in skin_limits


@pytest.mark.parametrize("pairs", [False, True])
def test_split_attention_is_rare_only_if_the_training_images_show_one_lesion(brown, tmp_path, caplog, pairs):
    caplog.set_level("INFO", "xcad")
    # In grey, for which a fit runs the encoder a quarter as often.
    samples = as_pictures(brown, tmp_path, lambda _, one: np.hstack([one[..., 1]] * (1 + pairs)))
    assert fitted_limits(Bundle("dermoscopy"), samples, tmp_path)["split_attention_is_rare"] == (not pairs)
    assert ("won't warn of several lesions" in caplog.text) == pairs
