"""The probe: a classifier on a frozen DINOv2, as a teacher."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from drawn_data import write_recipe
from transformers import Dinov2Config, Dinov2Model

from xcad_training.datasets import in_split, load_samples
from xcad_training.images import Images, load_images
from xcad_training.model import Model
from xcad_training.probe import form_opinions
from xcad_training.recipe import Probe
from xcad_training.recipe_files import load_recipe
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")


def coloured(colours, labels):
    pixels = np.ascontiguousarray(np.broadcast_to(colours[:, None, None], (len(colours), 28, 28, 3)), np.uint8)
    return Images(pixels, labels, pixels[..., 0], np.zeros_like(labels))


def test_a_lesion_s_own_labels_have_no_say_in_its_verdict(untrained_dinov2, tmp_path):
    lesions, labels = np.arange(24) // 2, np.arange(24) // 12
    colours = np.array([[200, 60, 60], [60, 60, 200]])[labels] + np.random.default_rng(0).integers(20, size=(24, 3))
    options, images = Probe(model=untrained_dinov2, steps=30), coloured(colours, labels)
    wrong = np.where(lesions == 0, 1, np.where(lesions == 8, 0, labels))  # a swap, which keeps the classes' shares
    right, misled = (
        form_opinions(options, each, list(lesions), tmp_path / "cache", 0).logits
        for each in (images, replace(images, labels=wrong))
    )
    assert right.argmax(1).tolist() == labels.tolist()
    assert torch.equal(right[lesions == 0], misled[lesions == 0])
    assert not torch.allclose(right[lesions == 1], misled[lesions == 1], atol=1e-3)


def test_features_are_reused_for_the_same_images_only(untrained_dinov2, tmp_path):
    options, cache, written = Probe(model=untrained_dinov2, steps=10), tmp_path / "cache", []
    for seed in (0, 0, 1):
        images = coloured(np.random.default_rng(seed).integers(256, size=(8, 3)), np.arange(8) // 4)
        form_opinions(options, images, list("abcdefgh"), cache, 0)
        written.append(cache.stat().st_mtime_ns)
    assert written[0] == written[1] != written[2]


def test_a_student_follows_the_probe_where_it_outweighs_the_labels(
    data, untrained_dinov2, recipe, tmp_path, monkeypatch
):
    def one_class_on(*arguments):
        opinions = form_opinions(*arguments)
        return opinions._replace(logits=opinions.logits.roll(1, 1))

    monkeypatch.setattr("xcad_training.lessons.form_opinions", one_class_on)
    monkeypatch.setattr("xcad_training.train.calibrate", lambda *_: None)  # it would fit the labels again
    probe = {"model": untrained_dinov2, "steps": 150, "weight": 20}
    stage = load_recipe(recipe).diagnosis.model_dump() | {"probe": probe, "consistency_weight": 1, "rounds": 1}
    taught = load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None))
    model = Model.from_checkpoint(train(taught, data, tmp_path))
    val = load_images(in_split(load_samples(data, ["ham10000"]), "val"), model.taxonomy, taught.preprocessing)
    diagnoses = model(torch.from_numpy(val.pixels)).log_nodes[:, model.taxonomy.leaves].argmax(1)
    assert (diagnoses.numpy() == (val.labels + 1) % 7).mean() > 0.6


def test_features_are_not_reused_once_a_folder_holds_other_weights(untrained_dinov2, tmp_path):
    images, folder = (
        coloured(np.random.default_rng(0).integers(256, size=(8, 3)), np.arange(8) // 4),
        tmp_path / "model",
    )
    options, config = Probe(model=str(folder), steps=10), Dinov2Config.from_pretrained(untrained_dinov2)
    for seed in (1, 2):
        torch.manual_seed(seed)
        Dinov2Model(config).save_pretrained(folder)
        reused = form_opinions(options, images, list("abcdefgh"), tmp_path / "cache", 0)
    fresh = form_opinions(options, images, list("abcdefgh"), tmp_path / "another", 0)
    assert torch.equal(reused.logits, fresh.logits)
