"""A second lesion in the picture."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xcad
from xcad.drawing import draw_lesion
from xcad.islands import is_split
from xcad.views import turn

PAIRS = ("ISIC_0029050", "ISIC_0024852", "ISIC_0029712", "ISIC_0030531")  # validation images with two nevi each

places = st.tuples(st.floats(0.1, 0.9), st.floats(0.1, 0.9))


def hill(side, place, width):
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    return np.exp(-((y - place[0]) ** 2 + (x - place[1]) ** 2) / (2 * width**2)).astype(np.float32)


def says_several(diagnoser, picture):
    result = diagnoser.diagnose(picture, channels="rgb", force=True)
    return "several_lesions" in {warning.code for warning in result.warnings}


@given(side=st.integers(1, 32), place=places, width=st.floats(0.05, 50))
def test_one_hill_is_never_split(side, place, width):
    assert not is_split(hill(side, place, width))


@given(side=st.integers(10, 32), height=st.floats(0.4, 1), scale=st.floats(1e-3, 1), view=st.integers(0, 7))
def test_two_hills_are_split_at_any_scale_and_in_any_view(side, height, scale, view):
    both = np.float32(scale) * (hill(side, (0.3, 0.25), 0.1) + np.float32(height) * hill(side, (0.7, 0.75), 0.1))
    given_map = np.ascontiguousarray(turn(both, view))
    assert is_split(given_map) and np.array_equal(given_map, turn(both, view))


def test_a_speck_is_no_island_even_if_it_is_the_peak():
    attention = hill(28, (0.6, 0.6), 0.12)
    attention[2, 2] = 1.2
    assert not is_split(attention)


@pytest.mark.parametrize("views", [1, 2])
def test_two_drawn_lesions_get_the_warning_and_one_does_not(views):
    with xcad.Diagnoser(backend="cpu", views=views) as diagnoser:
        for seed in range(4):
            first, second = (draw_lesion(seed + offset, (300, 450))[0] for offset in (0, 10))
            assert says_several(diagnoser, np.hstack([first, second]))
            assert not says_several(diagnoser, draw_lesion(seed)[0])


def test_a_model_whose_attention_is_often_split_keeps_quiet():
    masses = np.hstack([draw_lesion(seed, (300, 450))[0][..., [1, 1, 1]] for seed in (0, 10)])
    with xcad.Diagnoser("breast-mass", "cpu") as diagnoser:
        result = diagnoser.diagnose(255 - masses, channels="rgb", force=True)
        assert is_split(result.path[0].attention) and not says_several(diagnoser, 255 - masses)


def test_real_pairs_of_lesions_get_the_warning_and_few_others_do(diagnoser, real_data):
    images = real_data / "ham10000" / "images"
    if not images.is_dir():
        pytest.skip("needs the data set ham10000")
    assert all(says_several(diagnoser, xcad.load_image(images / f"{name}.jpg")) for name in PAIRS)
    assert np.mean([says_several(diagnoser, xcad.load_image(path)) for path in sorted(images.iterdir())[::40]]) < 0.05
