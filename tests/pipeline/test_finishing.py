"""Averaging a network with its parent, and settling its batch norms."""

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.finishing import settle_norms
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe, load_taxonomy
from xcad_training.train import train


def child_recipe(folder, recipe, parent, changes=None, **diagnosis):
    content = yaml.safe_load(recipe.read_text()) | {"parent": parent and str(parent), "lexicon": None} | (changes or {})
    content["diagnosis"] |= {"rounds": 1, "steps_per_round": 3, "learning_rate": 0.01} | diagnosis
    (folder / "child.yaml").write_text(yaml.safe_dump(content))
    return load_recipe(folder / "child.yaml")


@pytest.fixture(scope="module")
def fine_tuned(data, recipe, exported, tmp_path_factory):
    def encoder(folder=None, **diagnosis):
        folder = folder or tmp_path_factory.mktemp("child")
        checkpoint = train(child_recipe(folder, recipe, exported, **diagnosis), data, folder)
        return Model.from_checkpoint(checkpoint).diagnosis.encoder

    return encoder


def test_the_parent_gets_its_share_once_even_if_the_run_is_repeated(fine_tuned, exported, tmp_path):
    start, end = (each.fine[0].weight for each in (Model.from_bundle(Bundle(exported)).diagnosis.encoder, fine_tuned()))
    assert (start - end).abs().max() > 0.005
    for _ in range(2):
        averaged = fine_tuned(tmp_path, parent_share=0.25).fine[0].weight
        assert torch.allclose(averaged, 0.25 * start + 0.75 * end, atol=1e-5)


def test_settling_changes_the_statistics_and_no_weight(fine_tuned):
    plain, settled = fine_tuned(), fine_tuned(settle_norms=True)
    assert all(map(torch.equal, plain.parameters(), settled.parameters()))
    assert not torch.allclose(plain.fine[1].running_mean, settled.fine[1].running_mean, atol=1e-3)


@settings(max_examples=5)
@given(count=st.integers(2, 70), drawn=st.integers(0, 1))
def test_norms_settle_on_the_images_that_are_drawn_and_frozen_ones_stay(recipe, count, drawn):
    encoder = Model(load_recipe(recipe)).diagnosis.encoder.eval()
    encoder.fine.requires_grad_(False)
    pixels = np.random.default_rng(count).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
    settle_norms(encoder, pixels, torch.eye(count)[drawn], seed=0)
    first, seen = next(each for each in encoder.modules() if isinstance(each, torch.nn.BatchNorm2d)), []
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].mean((0, 2, 3))))
    encoder(torch.from_numpy(pixels[[drawn]]))
    assert torch.allclose(first.running_mean, seen[0], atol=1e-5)
    assert not encoder.fine[1].running_mean.any()
    assert first.momentum == encoder.fine[1].momentum and not first.training


def test_there_is_no_mean_with_a_parent_that_is_missing_or_different(data, recipe, exported, tmp_path):
    with pytest.raises(DataError, match="parent_share needs a parent"):
        child_recipe(tmp_path, recipe, None, parent_share=0.5)
    wider = yaml.safe_load(recipe.read_text())["diagnosis"]["network"] | {"hidden": 24}
    for different in ({"network": wider}, {"changes": {"taxonomy": load_taxonomy("isic2018-t2")}}):
        with pytest.raises(DataError, match="parent_share needs the network and taxonomy of"):
            train(child_recipe(tmp_path, recipe, exported, parent_share=0.5, **different), data, tmp_path)
