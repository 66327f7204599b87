"""A tiny model, trained on drawn images, exported, and diagnosing."""

import json
import shutil

import numpy as np
import pytest
import torch
from drawn_data import COLOURS, write_recipe
from PIL import Image

import xcad
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad.errors import BundleError, DataError
from xcad_export import bundling
from xcad_training.datasets import in_split, load_samples
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.images import load_images
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe
from xcad_training.stage import Cluster
from xcad_training.storage import load_state
from xcad_training.train import train


def figures_of(done):
    return {figure["name"]: figure for figure in json.loads(done.stdout)["figures"]}


def test_it_learns_and_diagnoses_new_drawings(command, exported, tmp_path):
    for number, (label, colour) in enumerate(COLOURS.items()):
        Image.fromarray(draw_lesion(1000 + number, (300, 225), colour)[0]).save(tmp_path / f"{label}.jpg")
    done = command("xcad-infer", tmp_path, "--model", exported, "--json", "--out", tmp_path / "out")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert sum(result["image"].endswith(f"{result['diagnosis']['code'].lower()}.jpg") for result in results) >= 6
    assert all(result["sentence"].endswith(".") and result["model"]["name"] == "tiny" for result in results)
    assert len(list((tmp_path / "out").glob("*.png"))) == 7
    command("xcad-doctor", "--model", exported)


def test_the_threshold_gives_the_recipe_s_sensitivity_on_validation(command, data, exported):
    options = ["--data", data, "--model", exported, "--split", "val", "--backend", "cpu", "--json"]
    figures = figures_of(command("xcad-bench", "accuracy", *options))
    assert figures["Flag: sensitivity (6 images)"]["value"] == 1
    assert figures["Flag: specificity (8 images)"]["value"] > 0.7
    assert figures["Sentences that agree with findings"]["met"]


def test_parity_holds_for_the_checkpoint(command, data, trained, exported):
    done = command("xcad-bench", "parity", "--data", data, "--model", exported, "--checkpoint", trained, "--json")
    exact = [figure["met"] for name, figure in figures_of(done).items() if name.startswith("fp32 against")]
    assert exact == [True] * 4


def test_parity_refuses_another_model_s_checkpoint(command, data, trained):
    done = command("xcad-bench", "parity", "--data", data, "--checkpoint", trained, status=1)
    assert "is not the checkpoint that" in done.stderr


def test_another_split_is_not_scored_or_exported(command, data, trained, exported, tmp_path):
    other = shutil.copytree(data, tmp_path / "data")
    (other / "ham10000" / "splits.csv").unlink()
    assert (
        "split differently" in command("xcad-bench", "accuracy", "--data", other, "--model", exported, status=1).stderr
    )
    with pytest.raises(DataError, match="another training split"):
        bundling.export_bundle(trained, other, tmp_path / "bundle")


def test_the_pytorch_model_is_rebuilt_from_the_bundle(trained, exported):
    rebuilt = Model.from_bundle(Bundle(exported)).state_dict()
    original = Model.from_checkpoint(trained).round_to_fp16().state_dict()
    assert rebuilt.keys() == original.keys()
    assert all(torch.equal(rebuilt[name], original[name]) for name in original)


@pytest.mark.filterwarnings("ignore")
def test_a_bundle_that_differs_from_pytorch_is_not_written(data, recipe, exported, tmp_path, monkeypatch):
    brief = load_recipe(recipe).diagnosis.model_dump() | {"rounds": 1, "steps_per_round": 5}
    wordless = write_recipe(tmp_path / "recipe.yaml", diagnosis=brief, lexicon=None)  # half as many graphs to convert
    trained, write_weights = train(load_recipe(wordless), data, tmp_path / "run"), bundling.write_weights

    def write_other_weights(model, folder):
        other = Model.from_checkpoint(trained)
        other.diagnosis.decoder.w_sa.weight.data *= 1.5
        return write_weights(other, folder)

    monkeypatch.setattr(bundling, "write_weights", write_other_weights)
    out = shutil.copytree(exported, tmp_path / "bundles" / "tiny")
    with pytest.raises(BundleError, match="fp32 graphs differ from PyTorch"):
        bundling.export_bundle(trained, data, out)
    assert list(out.parent.iterdir()) == [out]
    assert Bundle(out).sha256 == Bundle(exported).sha256


def test_export_never_replaces_a_folder_of_other_files(data, trained, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(DataError, match=r"holds thesis\.txt"):
        bundling.export_bundle(trained, data, tmp_path)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_a_pickle_or_an_unfinished_run_is_not_a_checkpoint(trained, tmp_path):
    torch.save({"weights": torch.ones(1)}, tmp_path / "pickled.ckpt")
    with pytest.raises(DataError, match="not a checkpoint"):
        Model.from_checkpoint(tmp_path / "pickled.ckpt")
    with pytest.raises(DataError, match="unfinished"):
        Model.from_checkpoint(trained / "resume-diagnosis.safetensors")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_an_interrupted_run_resumes_to_the_same_weights(optimizer, data, recipe, exact_sums, tmp_path, monkeypatch):
    tiny = load_recipe(recipe)
    tiny = tiny.model_copy(update={"diagnosis": tiny.diagnosis.model_copy(update={"optimizer": optimizer})})
    short = tiny.model_copy(
        update={
            stage: getattr(tiny, stage).model_copy(update={"rounds": 3, "steps_per_round": 3})
            for stage in ("diagnosis", "justifier")
        }
    )
    unbroken = load_state(train(short, data, tmp_path / "unbroken"))["weights"]
    steps, loss = [], DiagnosisTraining.loss

    def interrupted_once(stage, batch):
        steps.append(stage.global_step)
        if steps == [0, 1, 2, 3, 4]:
            raise ConnectionError("the power failed")
        return loss(stage, batch)

    monkeypatch.setattr(DiagnosisTraining, "loss", interrupted_once)
    with pytest.raises(ConnectionError):
        train(short, data, tmp_path / "broken")
    resumed = load_state(train(short, data, tmp_path / "broken"))["weights"]
    assert steps == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7, 8]
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)
    with pytest.raises(DataError, match="from another recipe"):
        train(load_recipe(write_recipe(tmp_path / "other.yaml", seed=1)), data, tmp_path / "broken")


def test_more_devices_than_gpus_are_refused_before_any_work(data, recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(DataError, match="--devices is 2, and the number of GPUs here is 1"):
        train(load_recipe(recipe), data, tmp_path / "run", Cluster(devices=2))
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_left_by_an_earlier_run_is_warned_of(data, trained, tmp_path, caplog):
    out = shutil.copytree(trained, tmp_path / "run")
    Model.from_checkpoint(out)
    assert "earlier model" not in caplog.text
    with pytest.raises(DataError, match="from another recipe"):
        train(load_recipe(write_recipe(tmp_path / "other.yaml", seed=1)), data, out)
    Model.from_checkpoint(out)
    assert "earlier model" in caplog.text


@pytest.mark.filterwarnings("ignore")
def test_the_log_gives_validation_figures_only_for_the_rounds_that_have_them(data, recipe, tmp_path, caplog):
    caplog.set_level("INFO", "xcad")
    stage = load_recipe(recipe).diagnosis.model_dump() | {"rounds": 4, "steps_per_round": 1, "validate_every": 2}
    train(load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None)), data, tmp_path)
    assert ["val_auc" in line for line in caplog.messages if line.startswith("Round")] == [False, True, False, True]


def test_training_and_inference_see_the_same_tensor(data, exported, tmp_path):
    stripes = draw_lesion(size=(3000, 2000))[0]
    stripes[:, ::2] //= 2
    copy = shutil.copytree(data, tmp_path / "data")
    sample = in_split(load_samples(copy, ["ham10000"]), "train")[0]
    Image.fromarray(stripes).save(sample.image)
    model = Model.from_bundle(Bundle(exported))
    expected = model.explain(load_images([sample], model.taxonomy, model.recipe.preprocessing).pixels[0])
    with xcad.Diagnoser(exported, "cpu", "fp32") as diagnoser:
        result = diagnoser.diagnose(sample.image, force=True)
    assert list(result.probabilities.values()) == pytest.approx(
        np.exp(expected.log_nodes[model.taxonomy.leaves]), abs=1e-5
    )
    assert np.allclose(result.pointing.ravel(), expected.pointing, atol=1e-5)
