"""A justifier that learns from augmented copies of its images too."""

import shutil

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from xcad.errors import DataError
from xcad_training.datasets import in_split, load_samples
from xcad_training.justifier_data import make_examples
from xcad_training.justifier_stage import JustifierTraining
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe
from xcad_training.storage import load_state
from xcad_training.train import train


@pytest.fixture(scope="module")
def model(trained):
    return Model.from_checkpoint(trained)


@pytest.fixture(scope="module")
def labelled(data):
    """Each image has findings of its own."""
    samples = in_split(load_samples(data, ["ham10000"]), "train")[::3]
    return {sample: [number >> bit & 1 for bit in range(4)] for number, sample in enumerate(samples)}


@settings(max_examples=3)
@given(count=st.integers(1, 14), copies=st.integers(1, 3))
def test_copies_follow_the_originals_and_differ(model, labelled, tmp_path_factory, count, copies):
    some, cache = dict(list(labelled.items())[:count]), tmp_path_factory.mktemp("cache") / "features"
    plain, more, again = (make_examples(model, some, cache, "", each) for each in (0, copies, 0))
    assert len(more.features.flatten(1).unique(dim=0)) == len(more.decisions) == (1 + copies) * count
    assert torch.equal(more.features[:count], plain.features) and torch.equal(again.features, plain.features)
    assert torch.equal(more.sentences, plain.sentences)


def test_each_copy_is_drawn_with_its_originals_labels(trained, labelled, tmp_path):
    model = Model.from_checkpoint(trained)
    examples = make_examples(model, labelled, tmp_path / "features", "", copies=2)
    stage, random, drawn = JustifierTraining(model, examples, examples, ""), np.random.default_rng(0), set()
    for _ in range(20):
        features, decisions, findings, *_ = stage.draw(random, 0)
        rows = torch.cdist(features.amax(1), examples.features.amax(1).float()).argmin(1)  # however it was turned
        assert torch.equal(decisions, examples.decisions[rows])
        assert findings.tolist() == [(3 * list(labelled.values()))[row] for row in rows]
        drawn |= set(rows.tolist())
    assert len(drawn) == 3 * len(labelled)


def test_a_finished_run_gains_copies_of_its_training_images_alone(data, recipe, trained, tmp_path):
    content, out = yaml.safe_load(recipe.read_text()), shutil.copytree(trained, tmp_path / "run")
    content["justifier"] |= {"augmented_copies": 2, "rounds": 1}
    (tmp_path / "copies.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    with pytest.raises(DataError, match=r"resume-justifier\.safetensors is from another recipe"):
        train(load_recipe(tmp_path / "copies.yaml"), data, out)
    (out / "resume-justifier.safetensors").unlink()
    train(load_recipe(tmp_path / "copies.yaml"), data, out)
    cached = [len(load_state(out / f"features-{split}.safetensors")["features"]) for split in ("train", "val")]
    assert cached == [3 * 42, 14]
