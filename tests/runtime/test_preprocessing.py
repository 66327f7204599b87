import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xcad.preprocessing import Preprocessing, shades_of_gray, squash


@given(seed=st.integers(0, 1000), cast=st.tuples(*[st.floats(0.3, 1)] * 3), power=st.sampled_from([1, 6, 12]))
def test_shades_of_gray_equals_its_definition(seed, cast, power):
    image = (np.random.default_rng(seed).integers(0, 256, (20, 30, 3)) * cast).astype(np.uint8)
    illuminant = (image.astype(float) ** power).mean((0, 1)) ** (1 / power)
    expected = (image / (illuminant / np.linalg.norm(illuminant) * np.sqrt(3))).clip(0, 255)
    assert np.abs(shades_of_gray(image, power) - expected).max() <= 0.501


@pytest.mark.parametrize("level", [0, 255])
def test_black_and_white_stay_as_they_are(level):
    assert (Preprocessing(32, 6).apply(np.full((50, 70, 3), level, np.uint8)) == level).all()


@pytest.mark.parametrize("size", [(2000, 3000), (450, 600), (1080, 1920)])
def test_fine_stripes_do_not_alias(size):
    stripes = np.zeros((*size, 3), np.uint8)
    stripes[:, ::2] = 255
    assert squash(stripes, 224).std() < 40  # picking pixels would give over 70


@given(height=st.integers(1, 900), width=st.integers(1, 900))
def test_the_whole_frame_is_kept_at_any_size(height, width):
    image = np.zeros((height, width, 3), np.uint8)
    image[: (height + 1) // 2, : (width + 1) // 2] = 200
    squashed = squash(image, 64)
    assert squashed.shape == (64, 64, 3)
    assert squashed.mean() == pytest.approx(image.mean(), abs=4)


@given(seed=st.integers(0, 1000), power=st.floats(1, 32), tops=st.tuples(*[st.integers(8, 256)] * 3))
def test_every_power_gives_what_double_precision_gives(seed, power, tops):
    image = np.random.default_rng(seed).integers(tops, size=(32, 32, 3)).astype(np.uint8)
    illuminant = (image.astype(float) ** power).mean((0, 1)) ** (1 / power)
    expected = (image * np.sqrt(np.mean(illuminant**2)) / illuminant).clip(0, 255)
    assert np.abs(Preprocessing(32, power).normalise(image) - expected).max() < 1
