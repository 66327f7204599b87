"""The variants of Barata 2020, through training and export."""

import shutil

import numpy as np
import pytest
import torch
from drawn_data import write_recipe

import xcad
from xcad.drawing import draw_lesion
from xcad.errors import DataError
from xcad.lexicon import Lexicon
from xcad.taxonomy import Taxonomy
from xcad_export.bundling import export_bundle
from xcad_training.calibration import calibrate, calibrate_findings
from xcad_training.diagnosis import DiagnosisNetwork, Encoder
from xcad_training.findings import UNKNOWN
from xcad_training.glove import embed_names
from xcad_training.grammar import Grammar
from xcad_training.justifier import Justifier
from xcad_training.losses import SiblingLoss, stray_attention
from xcad_training.model import Model
from xcad_training.recipe import DiagnosisNetworkOptions, JustifierOptions
from xcad_training.recipe_files import load_recipe, load_taxonomy
from xcad_training.storage import load_state
from xcad_training.train import train

SMALL = {"encoder": "test_resnet", "depth": 16, "hidden": 12, "embedding": 3, "attention": 8, "dropout": 0}
BRIEF = {"rounds": 1, "steps_per_round": 2, "batch": 4, "pretrained": False}
TAXONOMY = Taxonomy(load_taxonomy("isic2018-t3"))

pytestmark = pytest.mark.filterwarnings("ignore")


def network(taxonomy=TAXONOMY, **options):
    torch.manual_seed(0)
    return DiagnosisNetwork(DiagnosisNetworkOptions(**SMALL | options), taxonomy)


def assert_runs_as_pytorch_does(bundle):
    picture, model = draw_lesion()[0], Model.from_bundle(bundle)
    with xcad.Diagnoser(bundle.folder, "cpu", "fp32") as diagnoser:
        result = diagnoser.diagnose(picture, channels="rgb", force=True)
    pixels = torch.from_numpy(bundle.preprocessing.apply(picture)[None])
    each = [fold(pixels).log_nodes[0, model.taxonomy.leaves].exp().tolist() for fold in model.networks]
    assert list(result.probabilities.values()) == pytest.approx(np.mean(each, axis=0), abs=1e-4)
    return result, each


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "taxonomy"),
    [("vgg16", "isic2018-t2"), ("resnet50", "isic2018-inverted"), ("densenet161", "isic2018-t3")],
)
def test_each_of_the_paper_s_encoders_trains_exports_and_passes_parity(data, tmp_path, encoder, taxonomy):
    stage = BRIEF | {"network": SMALL | {"encoder": encoder}}
    recipe = write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, taxonomy=taxonomy, lexicon=None)
    checkpoint = train(load_recipe(recipe), data, tmp_path / "run")
    assert_runs_as_pytorch_does(export_bundle(checkpoint, data, tmp_path / "bundle"))


def test_a_layer_is_frozen_by_its_path_and_the_rest_of_its_stage_learns(data, tmp_path):
    network = SMALL | {"encoder": "test_efficientnet"}
    weights = []
    for steps in (1, 3):
        stage = BRIEF | {"network": network, "frozen": ["blocks.0"], "steps_per_round": steps}
        recipe = write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None)
        checkpoint = train(load_recipe(recipe), data, tmp_path / f"run{steps}")
        weights.append(Model.from_checkpoint(checkpoint).diagnosis.encoder.backbone.blocks.state_dict())
    moved = {name.split(".")[0] for name in weights[0] if not torch.equal(weights[0][name], weights[1][name])}
    assert moved == {"1", "2", "3", "4"}


@pytest.mark.parametrize("name", ["", "blocks.0", "layer9"])
def test_freezing_an_unknown_layer_names_the_known_ones(data, tmp_path, name):
    stage = BRIEF | {"network": SMALL, "frozen": [name]}
    recipe = write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None)
    with pytest.raises(DataError, match=f"can't freeze '{name}': the encoder's layers are conv1, bn1,"):
        train(load_recipe(recipe), data, tmp_path / "run")


@torch.no_grad()
def test_dilation_fills_in_the_cells_between_those_of_the_strided_stage():
    strided, dilated = (network(encoder="resnet18", dilated=each).encoder.backbone.eval() for each in (False, True))
    for backbone in (strided, dilated):
        torch.nn.init.ones_(backbone.layer4[1].bn2.weight)  # timm starts each block as the identity
    pixels = torch.randn(1, 3, 64, 64)
    assert torch.allclose(dilated(pixels)[1][..., ::2, ::2], strided(pixels)[1], atol=1e-4)
    assert dilated(pixels)[1].shape[2:] == (4, 4)


@torch.no_grad()
@pytest.mark.parametrize("encoder", ["resnet18", "resnet18d"])
def test_an_encoder_switches_between_its_strided_and_dilated_forms(encoder):
    forms = {each: network(encoder=encoder, dilated=each).encoder.eval() for each in (False, True)}
    torch.nn.init.ones_(forms[True].backbone.layer4[1].bn2.weight)
    forms[False].load_state_dict(forms[True].state_dict())
    pixels = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    expected = {each: form(pixels)[0] for each, form in forms.items()}
    assert not torch.allclose(*expected.values())
    for dilated in (False, True):
        forms[True].dilate(dilated)
        assert torch.equal(forms[True](pixels)[0], expected[dilated])


def test_two_folds_on_two_processes_with_every_other_option(command, data, no_gpu, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    (data / "glove.txt").write_text("melanoma 1 2 3\n")
    options = SMALL | {"inference": "CI2", "channel_reduction": 1, "masked": False, "stride": 8}
    stage = BRIEF | {"network": options, "balance": "siblings", "glove": "glove.txt", "findings_weight": 1}
    stage["distillation"] = {"bundles": ["dermoscopy"] * 2, "teachers_per_step": 1}  # DDP refuses a head that rests
    justifier = {"rounds": 1, "steps_per_round": 2, "classifier_steps": 2}
    recipe = write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, justifier=justifier, folds=2)
    done = command("xcad-train", recipe, "--data", data, "--out", tmp_path / "two", "--devices", 2, env=no_gpu)
    assert done.stdout.count("checkpoint.safetensors") == 1
    assert Model.from_checkpoint(tmp_path / "two").recipe.diagnosis.distillation.teachers_per_step == 1
    result, each = assert_runs_as_pytorch_does(export_bundle(tmp_path / "two", data, tmp_path / "bundle"))
    assert each[0] != pytest.approx(each[1], abs=1e-3)
    assert result.sentence.endswith(".") and result.pointing.shape == (8, 8)
    taught = write_recipe(tmp_path / "taught.yaml", diagnosis=stage | {"distillation": {"bundles": ["bundle"]}})
    with pytest.raises(DataError, match="has 2 folds"):
        train(load_recipe(taught), data, tmp_path / "taught")

    train(load_recipe(recipe), data, tmp_path / "one")
    one, two = (load_state(tmp_path / run / "resume-diagnosis.safetensors")["state_dict"] for run in ("one", "two"))
    assert not torch.allclose(one["network.decoder.w_o.bias"], two["network.decoder.w_o.bias"], atol=1e-6)


def test_unmasked_steps_may_stray_in_training_only():
    unmasked, features = network(masked=False), torch.rand(2, 4, 16)
    assert (unmasked.train().decide(features).log_nodes[:, TAXONOMY.leaves].exp().sum(1) < 0.5).all()
    assert unmasked.decide(features).log_nodes[:, 0].tolist() == [0, 0]
    assert unmasked.eval().decide(features).log_nodes[:, TAXONOMY.leaves].exp().sum(1).tolist() == pytest.approx([1, 1])


def test_the_sibling_loss_is_equations_8_to_11():
    taxonomy = Taxonomy(load_taxonomy("isic2017"))  # nodes: root, melanocytic, non-melanocytic, MEL, NV, BKL
    diagnosis = network(taxonomy).eval().decide(torch.rand(1, 4, 16))
    own = diagnosis.log_nodes[0].exp().tolist()
    melanocytic, melanoma = own[1], own[3] / own[1]
    weights = np.array([100 / 80, 100 / 10])
    cross_entropy = -(weights / weights.mean()) @ np.log([melanocytic, melanoma]) / 2
    estimated = [melanocytic, 1 - melanocytic, melanoma, 1 - melanoma]
    distance = 1 - (melanocytic + melanoma) / np.sqrt(2) / np.linalg.norm(estimated)
    loss = SiblingLoss(taxonomy, torch.tensor([10.0, 70, 20]), 1)(diagnosis, torch.tensor([0]))
    assert loss.item() == pytest.approx(cross_entropy + distance, abs=1e-5)


def test_attention_strays_by_its_share_outside_the_outline():
    outline = torch.zeros(1, 32, 32, dtype=torch.uint8)
    outline[0, 3, 20] = 255
    assert stray_attention(torch.tensor([0.1, 0.6, 0.2, 0.1]).reshape(1, 1, 1, 4), outline) == pytest.approx(0.4)


def test_the_inset_centres_each_cell_on_its_pixels():
    encoder = Encoder(DiagnosisNetworkOptions(encoder="resnet18", inset=8), pretrained=False).eval()
    for weights in encoder.parameters():
        torch.nn.init.constant_(weights, 1 / weights[0].numel())  # so that every filter is symmetric
    pixels = torch.full((1, 416, 416, 3), 200.0, requires_grad=True)
    encoder(pixels)[0][0, 12 * 26 + 12].sum().backward()
    reached = pixels.grad[0].sum((1, 2))
    assert reached @ torch.arange(416.0) / reached.sum() == pytest.approx(12.5 * 16, abs=3)


def test_glove_starts_each_class_at_the_mean_of_its_words(tmp_path):
    embedding = network().decoder.embedding
    (tmp_path / "glove.txt").write_text("the 9 9 9\nor name@example.org 9 9 9\nbenign 1 2 3\n\nkeratosis 3 2 1\n")
    embed_names(embedding, TAXONOMY, tmp_path / "glove.txt")
    assert embedding.weight[TAXONOMY.leaves[TAXONOMY.codes.index("BKL")]].tolist() == [2, 2, 2]
    for text, message in [
        ("benign 1 2", "embedding of 3 numbers"),
        ("benign 1,0 2 3", "not a GloVe"),
        ("x 1", "none of"),
    ]:
        (tmp_path / "glove.txt").write_text(text)
        with pytest.raises(DataError, match=message):
            embed_names(embedding, TAXONOMY, tmp_path / "glove.txt")


@torch.no_grad()
def test_calibration_undoes_overconfidence_and_a_bias():
    model, features = network().eval(), 4 * torch.randn(3000, 1, 16)
    model.decoder.w_o.weight *= 6

    def scores():
        return model.decide(features).log_nodes[:, TAXONOMY.leaves].exp()

    labels = torch.multinomial(scores(), 1)[:, 0]
    truth = scores() / labels.bincount()
    truth /= truth.sum(1, keepdim=True)  # were the classes equally common
    model.decoder.w_o.weight *= 2.5
    model.decoder.w_o.bias[1] += 1.5
    before = (scores() - truth).abs().mean()
    calibrate(model, model.decide(features).log_nodes, labels)
    assert (scores() - truth).abs().mean() < before / 4


@torch.no_grad()
def test_findings_become_as_sure_as_they_are_right_and_keep_their_values():
    torch.manual_seed(0)
    grammar = Grammar(Lexicon(load_recipe("dermoscopy").lexicon.model_dump()), TAXONOMY)
    justifier = Justifier(JustifierOptions(), 16, 2, grammar).eval()
    features, decisions = 20 * torch.randn(3000, 4, 16), torch.rand(3000, 7)

    def scores():
        return [logits.softmax(1) for logits in justifier.look(features, decisions).finding_logits]

    truths = scores()
    findings = torch.cat([torch.multinomial(truth, 1) for truth in truths], 1)
    findings[::3, 0] = UNKNOWN
    for parameter in justifier.finding_heads.parameters():
        parameter[:4] *= 8  # the first two attributes only
    calibrate_findings(justifier, features, decisions, findings)
    for calibrated, truth in zip(scores(), truths, strict=True):
        assert (calibrated - truth).abs().mean() < 0.02
        assert torch.equal(calibrated.argmax(1), truth.argmax(1))
