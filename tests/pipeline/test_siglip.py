"""SigLIP, as a teacher and under a probe."""

import logging

import numpy as np
import pytest
import safetensors.torch
import torch
from drawn_data import write_recipe
from transformers import SiglipConfig, SiglipModel, SiglipVisionModel

from xcad.errors import DataError
from xcad_training.datasets import in_split, load_samples
from xcad_training.images import load_images
from xcad_training.model import Model
from xcad_training.probe import describe, form_opinions
from xcad_training.recipe import Probe, TeacherStage
from xcad_training.recipe_files import load_recipe
from xcad_training.teacher import TeacherTraining, load_transformer
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def untrained_siglip(tmp_path_factory):
    """With both towers, as the published ones have."""
    folder = tmp_path_factory.mktemp("siglip")
    torch.manual_seed(0)
    SiglipModel(SiglipConfig(text_config=TOWER, vision_config=TOWER | {"image_size": 48})).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def student(recipe):
    return Model(load_recipe(recipe))


@pytest.fixture(scope="module")
def images(data, student):
    samples = in_split(load_samples(data, ["ham10000"]), "train")
    return load_images(samples, student.taxonomy, student.recipe.preprocessing)


@torch.no_grad()
def test_it_sees_a_picture_on_the_scale_that_it_learnt_from(untrained_siglip):
    pixels = np.random.default_rng(0).integers(256, size=(2, 48, 48, 3), dtype=np.uint8)
    scaled = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    own = SiglipModel.from_pretrained(untrained_siglip).vision_model(scaled)
    wanted = torch.cat([own.last_hidden_state.mean(1), own.pooler_output], 1)
    assert (describe(untrained_siglip, pixels)[:, -64:] - wanted).abs().mean() < 0.01  # bf16 rounds


def test_a_probe_on_it_learns_the_diagnoses(untrained_siglip, images, tmp_path):
    lesions = list(map(str, np.random.default_rng(0).permutation(len(images.labels))))
    opinions = form_opinions(Probe(model=untrained_siglip, steps=150), images, lesions, tmp_path / "cache", 0)
    assert (opinions.logits.argmax(1).numpy() == images.labels).mean() > 0.7


def test_fine_tuning_moves_every_weight_that_is_not_frozen(untrained_siglip, student, images, tmp_path):
    schedule = {"rounds": 1, "steps_per_round": 4, "batch": 4, "learning_rate": 0.1, "early_sizes": {32: 0.5}}
    options = TeacherStage(model=untrained_siglip, size=64, frozen=["encoder.layers.0"], **schedule)
    stage = TeacherTraining(options, student.recipe, images, images, "")
    stage.fit(tmp_path / "resume.safetensors")
    before, after = load_transformer(untrained_siglip).state_dict(), stage.teacher.backbone.state_dict()
    still = {name for name in before if torch.equal(before[name], after[name].cpu())}
    frozen = {name for name in before if name.startswith("encoder.layers.0.")}
    assert frozen <= still and all(name.endswith("bias") for name in still - frozen)  # a key's bias changes nothing
    assert stage.teacher(torch.from_numpy(images.pixels[:2]))[1].shape == (2, 32, 4, 4)


def test_a_student_learns_from_it_alone(untrained_siglip, data, recipe, images, tmp_path):
    teacher = {"model": untrained_siglip, "size": 48, "rounds": 1, "steps_per_round": 80, "learning_rate": 0.01}
    stage = load_recipe(recipe).diagnosis.model_dump() | {"distillation": {"teachers": [teacher]}, "label_weight": 0}
    taught = load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None))
    model = Model.from_checkpoint(train(taught, data, tmp_path))
    diagnoses = model(torch.from_numpy(images.pixels)).log_nodes[:, model.taxonomy.leaves].argmax(1)
    assert (diagnoses.numpy() == images.labels).mean() > 0.7


def test_its_text_tower_brings_no_warning(untrained_siglip, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    load_transformer(untrained_siglip)
    assert not caplog.records
    SiglipVisionModel.from_pretrained(untrained_siglip)
    assert "text_model" in caplog.text


def test_an_image_tower_loads_by_itself_unless_a_weight_is_missing(untrained_siglip, tmp_path):
    SiglipVisionModel.from_pretrained(untrained_siglip).save_pretrained(tmp_path)
    alone, whole = (load_transformer(str(each)).parameters() for each in (tmp_path, untrained_siglip))
    assert all(map(torch.equal, alone, whole))
    weights = safetensors.torch.load_file(file := tmp_path / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if "post_layernorm" not in name}
    safetensors.torch.save_file(kept, file, {"format": "pt"})
    with pytest.raises(DataError, match=r"no weight .*post_layernorm"):
        load_transformer(str(tmp_path))


def test_a_size_under_one_patch_is_named(untrained_siglip, student, images):
    with pytest.raises(DataError, match="a size of at least 16, got 14"):
        TeacherTraining(TeacherStage(model=untrained_siglip, size=14), student.recipe, images, images, "")
