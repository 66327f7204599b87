"""Slips and interruptions in a run that has teachers."""

import json
import logging
import shutil
import signal

import pytest
import torch
from drawn_data import write_recipe
from typer.testing import CliRunner

from xcad.bundle import MANIFEST, Bundle, manifest_sha256
from xcad.errors import DataError
from xcad_training.cli import app
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")

BRIEF = {"rounds": 1, "steps_per_round": 2, "batch": 4}


@pytest.fixture
def taught(recipe, untrained_dinov2, tmp_path):
    def write(*later, **changes):
        teachers = [BRIEF | {"model": untrained_dinov2, "size": 28} | each for each in ({}, *later)]
        stage = load_recipe(recipe).diagnosis.model_dump() | BRIEF | {"distillation": {"teachers": teachers}}
        return load_recipe(write_recipe(tmp_path / "taught.yaml", diagnosis=stage | changes, lexicon=None))

    return write


@pytest.mark.parametrize(
    ("later", "changes", "message"),
    [
        ([{"model": "timm/resnet18.no_such_weights"}], {}, "can't load the teacher"),
        ([{"frozen": ["blocks.0"]}], {}, r"such as encoder\.layer\.0"),
        ([], {"probe": {"model": "/no/such/folder"}}, "must begin with timm/, and can't be a probe"),
        ([], {"network": {"encoder": "convnext_atto", "inset": 8}}, "too few cells with inset: 8"),
        ([], {"network": {"encoder": "timm/resnet18.a1_in1k"}}, "expected a name such as resnet18"),
    ],
)
def test_a_slip_is_named_before_the_first_teacher_trains(taught, data, tmp_path, later, changes, message):
    with pytest.raises(DataError, match=message):
        train(taught(*later, **changes), data, tmp_path / "run")
    assert not list(tmp_path.glob("run/resume-teacher*"))


def test_a_teacher_that_diverges_on_its_last_step_is_told_to_slow_down(taught, data, tmp_path):
    with pytest.raises(DataError, match="not finite at step 1: lower the recipe's learning_rate"):
        train(taught({"learning_rate": 1e30, "steps_per_round": 1}), data, tmp_path)


def test_a_student_is_the_same_whether_its_teachers_were_trained_or_resumed(taught, data, tmp_path, exact_sums):
    unbroken = Model.from_checkpoint(train(taught(), data, tmp_path))
    (tmp_path / "resume-diagnosis.safetensors").unlink()
    resumed = Model.from_checkpoint(train(taught(), data, tmp_path))
    assert all(map(torch.equal, unbroken.parameters(), resumed.parameters()))


def test_folders_beside_the_recipe_teach_and_the_log_names_each_stage_and_no_path_is_kept(
    taught, data, untrained_dinov2, tmp_path, caplog
):
    shutil.copytree(untrained_dinov2, tmp_path / "models/mine")
    caplog.set_level(logging.INFO, "xcad")
    recipe = taught({"model": "models/mine"}, probe={"model": "models/mine", "steps": 10})
    kept = Model.from_checkpoint(train(recipe, data, tmp_path / "run")).recipe
    lines = [line.partition(":")[0] for name, _, line in caplog.record_tuples if name == "xcad"]
    stages = ["The probe", "Teacher 1 of 2", "Round 1 of 1", "Teacher 2 of 2", "Round 1 of 1", "The diagnosis network"]
    assert lines[lines.index("The probe") :][:6] == stages
    assert kept.diagnosis.probe.model == "mine"
    assert str(tmp_path.parent) not in json.dumps(kept.model_dump(mode="json"))


def test_a_slip_in_a_teacher_is_named_before_the_probe_looks(taught, data, untrained_dinov2, tmp_path):
    with pytest.raises(DataError, match="can't freeze"):
        train(taught({"frozen": ["blocks.0"]}, probe={"model": untrained_dinov2, "steps": 10}), data, tmp_path)
    assert not (tmp_path / "resume-probe.safetensors").exists()


def refitted(bundle, folder, **changes):
    shutil.copytree(bundle.folder, folder)
    manifest = bundle.manifest | {"version": "0.0.1"} | changes
    (folder / MANIFEST).write_text(json.dumps(manifest | {"sha256": manifest_sha256(manifest)}))
    return folder


@pytest.mark.parametrize("role", ["parent", "teacher"])
def test_a_run_resumes_after_its_bundle_s_suitability_check_was_refitted(data, exported, recipe, tmp_path, role):
    def run_with(folder):
        teaching = {"distillation": {"bundles": [str(folder)]}} if role == "teacher" else {}
        stage = load_recipe(recipe).diagnosis.model_dump() | BRIEF | teaching
        parent = {"parent": str(folder)} if role == "parent" else {}
        path = write_recipe(tmp_path / "run.yaml", diagnosis=stage, lexicon=None, **parent)
        return Model.from_checkpoint(train(load_recipe(path), data, tmp_path / "run"))

    bundle = Bundle(exported)
    before = run_with(exported)
    with pytest.raises(DataError, match="from another recipe"):
        run_with(refitted(bundle, tmp_path / "another"))
    after = run_with(refitted(bundle, tmp_path / "same", refit_of={"version": "0", "sha256": bundle.sha256}))
    assert all(map(torch.equal, before.parameters(), after.parameters()))
    assert "0.0.1" in str([after.lineage.parent, after.recipe.teaching_bundles])


def test_ctrl_c_between_the_stages_says_how_to_go_on(data, recipe, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "xcad")
    monkeypatch.setattr("xcad_training.train.load_images", lambda *_: signal.raise_signal(signal.SIGINT))
    done = CliRunner().invoke(app, [str(recipe), "--data", str(data), "--out", str(tmp_path)])
    assert done.exit_code == 130 and "Run the same command again" in caplog.text


def test_another_run_s_resume_file_is_named_before_the_probe_looks(taught, data, untrained_dinov2, tmp_path):
    train(taught(distillation=None), data, tmp_path)
    with pytest.raises(DataError, match=r"resume-diagnosis\.safetensors is from another recipe"):
        train(taught(distillation=None, probe={"model": untrained_dinov2, "steps": 10}), data, tmp_path)
    assert not (tmp_path / "resume-probe.safetensors").exists()
