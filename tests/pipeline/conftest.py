import os

import pytest
import torch
from drawn_data import write_data, write_recipe
from transformers import Dinov2Config, Dinov2Model


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("recipe") / "tiny.yaml")


@pytest.fixture(scope="session")
def trained(command, data, recipe, tmp_path_factory):
    """The folder of a tiny model, trained by xcad-train on drawn lesions."""
    out = tmp_path_factory.mktemp("run")
    done = command("xcad-train", recipe, "--data", data, "--out", out)
    assert "Round 2 of 2: loss" in done.stderr and "val_auc" in done.stderr and "it/s" not in done.stderr + done.stdout
    return out


@pytest.fixture(scope="session")
def exported(command, data, trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "tiny"
    done = command("xcad-export", "bundle", trained / "checkpoint.safetensors", "--data", data, "--out", out)
    assert "guessing" not in done.stderr
    return out


@pytest.fixture
def no_gpu():
    """The environment for a command that must train on the CPU."""
    return os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def exact_sums():
    """A GPU otherwise adds gradients up in any order."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def untrained_dinov2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov2")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder)
    return str(folder)
