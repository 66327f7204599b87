"""Bundles for encoders that INT8 spoils."""

import json

import pytest
import torch
from drawn_data import write_recipe

import xcad
from xcad.bundle import Bundle
from xcad.errors import BundleError, DataError
from xcad_benchmarks.parity import measure_parity
from xcad_export import bundling
from xcad_training.datasets import in_split, load_samples
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe
from xcad_training.train import train


@pytest.fixture(scope="module")
def unquantised(command, data, trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "unquantised"
    command("xcad-export", "bundle", trained, "--data", data, "--out", out, "--no-int8")
    return out


def test_an_int8_encoder_that_is_too_far_off_names_the_way_out(exported, lesion, monkeypatch):
    monkeypatch.setitem(bundling.MAX_MOVED, "int8", 0)
    bundle = Bundle(exported)
    with pytest.raises(BundleError, match=r"int8 graphs differ from PyTorch.*--no-int8"):
        bundling.verify(bundle, Model.from_bundle(bundle), [bundle.preprocessing.apply(lesion)])


def test_it_holds_no_int8_graph(exported, unquantised):
    assert list(exported.glob("*int8*")) and not list(unquantised.glob("*int8*"))


def test_a_cpu_runs_it_in_fp32_unasked(exported, unquantised, lesion):
    with xcad.Diagnoser(unquantised, "cpu") as default, xcad.Diagnoser(exported, "cpu", "fp32") as asked:
        got, expected = (each.diagnose(lesion, channels="rgb", force=True) for each in (default, asked))
    assert got.probabilities == pytest.approx(expected.probabilities, abs=1e-6)
    assert got.sentence == expected.sentence


def test_asking_for_int8_is_refused_with_the_cause(unquantised):
    with pytest.raises(xcad.XcadError, match="exported without int8"):
        xcad.Diagnoser(unquantised, "cpu", "int8")


def test_the_doctor_proves_it_in_fp32(command, unquantised):
    backends = json.loads(command("xcad-doctor", "--model", unquantised, "--json").stdout)["backends"]
    assert [(each["precision"], each["state"]) for each in backends if each["name"] == "cpu"] == [("fp32", "ok")]


def test_parity_claims_nothing_of_int8(data, unquantised):
    samples = in_split(load_samples(data, ["ham10000"]), "test")
    names = [figure.name for figure in measure_parity(Bundle(unquantised), samples, None, torch.get_num_threads())]
    assert "Sentences that agree with findings, fp32" in names and not any("INT8" in name for name in names)


@pytest.mark.filterwarnings("ignore")
def test_a_convnext_is_told_to_go_without(data, recipe, tmp_path):
    stage = load_recipe(recipe).diagnosis.model_dump() | {"rounds": 1, "steps_per_round": 1}
    stage["network"] |= {"encoder": "test_convnext", "inset": 0, "stride": 16}
    checkpoint = train(
        load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None)), data, tmp_path
    )
    with pytest.raises(DataError, match="export with --no-int8"):
        bundling.export_bundle(checkpoint, data, tmp_path / "bundle")
