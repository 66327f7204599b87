"""Augmentation that comes before the normalisation of contrast and colours, as a user's crop or mask does."""

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from xcad_training.datasets import in_split, load_samples
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.images import load_for_augmenting, load_images
from xcad_training.justifier_data import make_examples
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe


@pytest.fixture(scope="module")
def samples(data):
    return in_split(load_samples(data, ["ham10000"]), "train")[::3]


@pytest.fixture(scope="module")
def model_with(recipe, tmp_path_factory):
    def build(**augmentation):
        content, path = yaml.safe_load(recipe.read_text()), tmp_path_factory.mktemp("recipe") / "stretched.yaml"
        content |= {"shades_of_gray": None, "stretch_contrast": True}
        content["diagnosis"]["augmentation"] = augmentation
        path.write_text(yaml.safe_dump(content, sort_keys=False))
        return Model(load_recipe(path))

    return build


def drawn(model, samples, seed):
    images = load_for_augmenting(samples, model.taxonomy, model.recipe)
    stage = DiagnosisTraining(model.diagnosis, model.recipe, images, images, "")
    return [part.numpy() for part in stage.draw(np.random.default_rng(seed), 1)]


def span_every_level(pictures):
    return ((pictures.min(axis=(1, 2, 3)) == 0) & (pictures.max(axis=(1, 2, 3)) == 255)).all()


@settings(max_examples=3)
@given(seed=st.integers(0, 99))
def test_training_sees_what_the_runtime_would_make_of_the_changed_picture(model_with, samples, seed):
    changes = {"artefacts": 0.3, "compression": 0.5, "area": [0.1, 0.3]}
    last, first = (model_with(**changes, normalise_last=each) for each in (True, False))
    never = Model(first.recipe.model_copy(update={"stretch_contrast": False}))
    (pictures, *labels), (changed, *same_labels) = drawn(last, samples, seed), drawn(never, samples, seed)
    assert np.array_equal(pictures, [last.recipe.preprocessing.apply(picture) for picture in changed])
    assert all(map(np.array_equal, labels, same_labels))
    assert span_every_level(pictures) and not span_every_level(drawn(first, samples, seed)[0])


def test_the_plain_images_are_normalised_as_ever(model_with, samples):
    model = model_with(normalise_last=True)
    expected = load_images(samples, model.taxonomy, model.recipe.preprocessing)
    assert np.array_equal(load_for_augmenting(samples, model.taxonomy, model.recipe).pixels, expected.pixels)


def test_the_justifiers_copies_are_normalised_last_too(model_with, samples, tmp_path):
    model, seen = model_with(area=[0.1, 0.3], normalise_last=True), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].cpu().numpy()))
    make_examples(model, dict.fromkeys(samples, [0] * 4), tmp_path / "features", "", copies=2)
    assert len(pictures := np.concatenate(seen)) == 3 * len(samples) and span_every_level(pictures)
