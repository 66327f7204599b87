"""Recipes, checkpoints and weights that earlier releases wrote."""

import json
from pathlib import Path

import numpy as np
import pytest

from xcad.bundle import Bundle
from xcad.lexicon import join_words
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe

FORMAT_1 = Path(__file__).parents[1] / "released" / "format-1"


@pytest.mark.parametrize(
    "load",
    [lambda: Model.from_checkpoint(FORMAT_1).round_to_fp16(), lambda: Model.from_bundle(Bundle(FORMAT_1 / "bundle"))],
    ids=["checkpoint", "bundle"],
)
def test_format_1_weights_say_what_they_said(load, lesion):
    model, expected = load(), json.loads((FORMAT_1 / "result.json").read_text())
    assert model.recipe == load_recipe(FORMAT_1 / "recipe.yaml")
    outputs = model.explain(model.recipe.preprocessing.apply(lesion))
    assert join_words(model.grammar.vocabulary[word] for word in outputs.words) == expected["sentence"]
    scores = np.exp(outputs.log_nodes[model.taxonomy.leaves])
    assert scores == pytest.approx(list(expected["probabilities"].values()), abs=2e-3)
