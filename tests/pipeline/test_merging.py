"""Merging related bundles, and teaching the result what they say together."""

import math
from importlib.resources import files

import pytest
import torch
import yaml
from drawn_data import write_recipe
from hypothesis import given, settings
from hypothesis import strategies as st

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_export.bundling import export_bundle
from xcad_training.distillation import Distiller
from xcad_training.model import Model
from xcad_training.recipe import Distillation
from xcad_training.recipe_files import load_recipe, load_taxonomy
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")

BRIEF = {"rounds": 1, "steps_per_round": 3, "batch": 8}


def child(folder, parent, diagnosis, **changes):
    folder.mkdir(exist_ok=True)
    changes = {"parent": parent and str(parent), "diagnosis": BRIEF | diagnosis, "lexicon": None} | changes
    return load_recipe(write_recipe(folder / "child.yaml", **changes))


def trained_network(data, folder, parent, diagnosis):
    return Model.from_checkpoint(train(child(folder, parent, diagnosis), data, folder)).diagnosis


def network_of(bundle):
    return Model.from_bundle(Bundle(bundle)).diagnosis


def statistics(network):
    return [each for name, each in network.named_buffers() if "running_" in name]


@pytest.fixture(scope="module")
def relative(data, exported, tmp_path_factory):
    folder = tmp_path_factory.mktemp("relative")
    checkpoint = train(child(folder, exported, {"learning_rate": 0.01}), data, folder)
    return export_bundle(checkpoint, data, folder / "bundle", int8=False).folder


def test_the_seventh_stage_starts_between_its_bundles_once_with_settled_norms(
    data, exported, relative, untrained_dinov2, tmp_path
):
    stage = yaml.safe_load((files("xcad_training") / "recipes/dermoscopy-merged.yaml").read_text())["diagnosis"]
    teachers = {
        "teachers": [BRIEF | {"model": untrained_dinov2, "size": 56}],
        "bundles": [str(exported), str(relative)],
    }
    stage |= BRIEF | {"distillation": stage["distillation"] | teachers}
    parent, other = (network_of(each).encoder for each in (exported, relative))
    start = 0.7 * parent.backbone.conv1[0].weight + 0.3 * other.backbone.conv1[0].weight
    assert (start - parent.backbone.conv1[0].weight).abs().max() > 0.001
    for _ in range(2):
        merged = trained_network(data, tmp_path, exported, stage).encoder
        assert torch.allclose(merged.backbone.conv1[0].weight, start, atol=1e-6)  # frozen, so still the start
    assert not torch.allclose(merged.fine[0].weight, parent.fine[0].weight.lerp(other.fine[0].weight, 0.3), atol=1e-5)
    unsettled = parent.backbone.bn1.running_var.lerp(other.backbone.bn1.running_var, 0.3)
    assert not torch.allclose(merged.backbone.bn1.running_var, unsettled, rtol=0.01)


def test_a_merged_network_s_norms_go_on_learning(data, exported, tmp_path):
    stage = {"distillation": {"bundles": [str(exported)], "start_share": 1}}
    settled, learnt = (
        trained_network(data, tmp_path / name, exported, stage | {"noiseless": name == "a"}) for name in "ab"
    )
    assert not any(map(torch.equal, statistics(settled), statistics(learnt)))


@pytest.mark.parametrize("noiseless", [False, True])
def test_a_noiseless_network_learns_and_keeps_its_statistics(data, exported, tmp_path, noiseless):
    start, end = network_of(exported), trained_network(data, tmp_path, exported, {"noiseless": noiseless})
    assert not any(map(torch.equal, start.encoder.parameters(), end.encoder.parameters()))
    assert set(map(torch.equal, statistics(start), statistics(end))) == {noiseless}


@pytest.mark.parametrize("label_weight", [0, 1])
def test_labels_of_no_weight_teach_nothing(data, exported, tmp_path, label_weight):
    silent = {"bundles": [str(exported)], "weight": 0, "feature_weight": 0}
    end = trained_network(
        data, tmp_path, exported, {"label_weight": label_weight, "weight_decay": 0, "distillation": silent}
    )
    assert torch.equal(end.encoder.fine[0].weight, network_of(exported).encoder.fine[0].weight) == (not label_weight)


class Fixed(torch.nn.Linear):
    width = 1

    def __init__(self, cancer):
        super().__init__(1, 1)
        self.logits = torch.tensor([cancer / 4, 1 - cancer, 3 * cancer / 4]).log() + 10 * cancer

    def forward(self, pixels):
        return self.logits.expand(len(pixels), -1), torch.ones(len(pixels), 1, 1, 1)


@settings(max_examples=20)
@given(first=st.floats(0.001, 0.99), second=st.floats(0.001, 0.99), error=st.floats(-0.9, 0.9))
def test_the_flag_s_loss_is_on_the_log_odds_of_the_teachers_mean_score(first, second, error):
    options = Distillation(bundles=["a", "b"], weight=0, feature_weight=0, flag_weight=2)
    distiller = Distiller(options, [Fixed(first), Fixed(second)], 1, malignant=[True, False, True])
    odds = (first + second) / (2 - first - second) * math.exp(error)
    log_leaves = torch.tensor([[odds / 2, 1, odds / 2]] * 2).log().log_softmax(-1)
    loss = distiller(torch.zeros(2, 4, 4, 3), torch.ones(2, 1, 1), log_leaves)
    assert loss.item() == pytest.approx(error**2, abs=1e-4)


def test_what_cannot_be_merged_or_taught_is_named_before_training(data, recipe, exported, tmp_path):
    def refused(message, parent, diagnosis, **changes):
        with pytest.raises(DataError, match=message):
            train(child(tmp_path, parent, diagnosis, **changes), data, tmp_path / "run")

    own, network = {"bundles": [str(exported)]}, load_recipe(recipe).diagnosis.network.model_dump()
    refused("start_share needs a parent", None, {"network": network, "distillation": own | {"start_share": 1}})
    refused("needs a parent and bundles", exported, {"distillation": {"teachers": [{}], "start_share": 1}})
    another = {"distillation": {"bundles": ["dermoscopy"], "start_share": 1}}
    refused("start_share needs the network and taxonomy of dermoscopy", exported, another)
    refused("only a teacher could teach", exported, {"label_weight": 0})
    harmless = yaml.safe_load(yaml.safe_dump(load_taxonomy("isic2018-t3")).replace("malignant: true", "malignant: no"))
    refused("flag_weight needs both", exported, {"distillation": own | {"flag_weight": 1}}, taxonomy=harmless)
    assert not (tmp_path / "run").exists()
