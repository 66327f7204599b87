"""Recipes, checkpoints and weights that earlier releases wrote."""

import json
from pathlib import Path

import numpy as np
import pytest

from xcad.bundle import Bundle
from xcad.lexicon import join_words
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe

RELEASED = Path(__file__).parents[1] / "released"


def from_checkpoint(folder):
    return Model.from_checkpoint(folder).round_to_fp16()


def from_bundle(folder):
    return Model.from_bundle(Bundle(folder / "bundle"))


@pytest.mark.parametrize(
    ("load", "version"), [(from_checkpoint, 1), (from_bundle, 1), (from_bundle, 2), (from_bundle, 3)]
)
def test_released_weights_say_what_they_said(load, version, lesion):
    folder = RELEASED / f"format-{version}"
    model, expected = load(folder), json.loads((folder / "result.json").read_text())
    assert model.recipe == load_recipe(folder / "recipe.yaml")
    outputs = model.explain(model.recipe.preprocessing.apply(lesion))
    assert join_words(model.grammar.vocabulary[word] for word in outputs.words) == expected["sentence"]
    scores = np.exp(outputs.log_nodes[model.taxonomy.leaves])
    assert scores == pytest.approx(list(expected["probabilities"].values()), abs=2e-3)
