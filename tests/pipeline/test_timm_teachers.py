"""Teachers from timm, and the options that let a CPU fine-tune a teacher."""

import shutil
from importlib.resources import files

import pytest
import timm
import torch
import yaml
from drawn_data import write_recipe
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.datasets import in_split, load_samples
from xcad_training.images import load_images
from xcad_training.model import Model
from xcad_training.recipe import TeacherStage
from xcad_training.recipe_files import load_recipe
from xcad_training.storage import load_state
from xcad_training.teacher import TeacherTraining
from xcad_training.timm_teacher import TimmTeacher
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")


def untrained(architecture, folder):
    torch.manual_seed(0)
    save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)
    return f"timm/local-dir:{folder}"


@pytest.fixture(scope="module")
def untrained_convnext(tmp_path_factory):
    return untrained("test_convnext", tmp_path_factory.mktemp("convnext"))


def validation_images(data, model):
    samples = in_split(load_samples(data, ["ham10000"]), "val")
    return load_images(samples, model.taxonomy, model.recipe.preprocessing)


def test_a_student_learns_from_a_timm_teacher_alone(data, untrained_convnext, tmp_path, recipe):
    teacher = {"model": untrained_convnext, "size": 64, "rounds": 1, "steps_per_round": 60, "learning_rate": 0.01}
    # The labels reach one picture in 16, and the teacher's verdicts outweigh them.
    distillation = {"teachers": [teacher], "blended": 0.95, "weight": 20}
    stage = load_recipe(recipe).diagnosis.model_dump() | {"distillation": distillation}
    taught = load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None))
    model = Model.from_checkpoint(train(taught, data, tmp_path))
    val = validation_images(data, model)
    diagnoses = model(torch.from_numpy(val.pixels)).log_nodes[:, model.taxonomy.leaves].argmax(1)
    assert (diagnoses.numpy() == val.labels).mean() > 0.7


@pytest.mark.parametrize(
    ("kind", "stem", "early", "size"),
    [("untrained_convnext", "stem", 32, 64), ("untrained_dinov2", "embeddings", 32, 56)],
)
def test_a_teacher_starts_on_small_pictures_and_only_its_frozen_layers_stay_as_they_were(
    kind, stem, early, size, request, data, recipe, tmp_path
):
    schedule = {"rounds": 1, "steps_per_round": 4, "batch": 4, "learning_rate": 0.1, "drop_path": 0}
    options = TeacherStage(
        model=request.getfixturevalue(kind), size=size, frozen=[stem], early_sizes={early: 0.5}, **schedule
    )
    student = Model(load_recipe(recipe), pretrained=False)
    images = validation_images(data, student)
    stage = TeacherTraining(options, student.recipe, images, images, "")
    backbone, sizes = stage.teacher.backbone, []
    backbone.get_submodule(stem).register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[-1]))
    before = {name: weights.clone() for name, weights in backbone.named_parameters()}
    stage.fit(tmp_path / "resume.safetensors")
    assert sizes[:4] == [early, early, size, size] and set(sizes[4:]) == {size}
    kept = {name for name, weights in backbone.named_parameters() if torch.equal(weights, before[name])}
    assert kept == {name for name in before if name.startswith(stem)}


@pytest.mark.parametrize(
    ("architecture", "size", "message"),
    [("test_vit", 160, "to be convolutional"), ("test_convnext", 14, "size 14")],
)
def test_a_timm_model_that_gives_no_grid_is_refused_before_it_trains(architecture, size, message, tmp_path):
    with pytest.raises(DataError, match=message):
        TimmTeacher(TeacherStage(model=untrained(architecture, tmp_path), size=size), 7)


@pytest.mark.parametrize(
    "model",
    [
        "timm/no_such_network",
        "timm/resnet18.no_such_weights",
        "timm/local-dir:/no/such",
        "timm/local-dir:",
        "timm/no-such-source:resnet18",
        "timm/C:/models/convnext",
    ],
)
def test_a_timm_teacher_that_is_missing_is_named(model):
    with pytest.raises(DataError, match=f"can't load the teacher '{model}'"):
        TimmTeacher(TeacherStage(model=model), 7)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-100])


def without_a_layer(file):
    weights = load_file(file)
    lost = max(name for name in weights if "mlp" in name)
    save_file({name: weight.clone() for name, weight in weights.items() if name != lost}, file, {"format": "pt"})


@pytest.mark.parametrize("kind", ["untrained_convnext", "untrained_dinov2"])
@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", cut_short),
        ("model.safetensors", without_a_layer),
        ("config.json", cut_short),
        ("config.json", lambda file: file.write_text("{}")),
        ("config.json", lambda file: file.write_text("[]")),
    ],
)
def test_a_teacher_whose_folder_is_damaged_is_named(kind, file, damage, request, data, recipe, tmp_path):
    source, colon, folder = request.getfixturevalue(kind).rpartition("local-dir:")
    damage(shutil.copytree(folder, tmp_path / "teacher") / file)
    teacher = {"model": f"{source}{colon}{tmp_path / 'teacher'}", "size": 56, "rounds": 1, "steps_per_round": 1}
    stage = load_recipe(recipe).diagnosis.model_dump() | {"distillation": {"teachers": [teacher]}}
    with pytest.raises(DataError, match="can't load the teacher"):
        train(load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None)), data, tmp_path)


def test_the_shipped_fifth_stage_runs_on_two_processes(command, data, no_gpu, exported, untrained_convnext, tmp_path):
    stage = yaml.safe_load((files("xcad_training") / "recipes/dermoscopy-averaged.yaml").read_text())["diagnosis"]
    brief = {"rounds": 2, "steps_per_round": 2, "batch": 4, "validate_every": 2}
    stage["distillation"]["teachers"][0] |= brief | {"model": untrained_convnext, "size": 64, "early_sizes": {32: 0.5}}
    stage |= brief | {"learning_rate": 0.01, "early_sizes": {32: 0.5}}
    recipe = write_recipe(tmp_path / "recipe.yaml", parent=str(exported), diagnosis=stage, lexicon=None)
    command("xcad-train", recipe, "--data", data, "--out", tmp_path / "run", "--devices", 2, env=no_gpu)
    finished = Model.from_checkpoint(tmp_path / "run").diagnosis.encoder.state_dict()
    start = Model.from_bundle(Bundle(exported)).diagnosis.encoder.state_dict()
    trained = load_state(tmp_path / "run/resume-diagnosis.safetensors")["state_dict"]
    means = {name: (start[name] + trained[f"network.encoder.{name}"]) / 2 for name in start}
    assert (finished["fine.0.weight"] - start["fine.0.weight"]).abs().max() > 0.001
    assert torch.allclose(finished["fine.0.weight"], means["fine.0.weight"], atol=1e-5)
    assert not torch.allclose(finished["fine.1.running_mean"], means["fine.1.running_mean"], atol=1e-3)


def test_the_shipped_sixth_stage_trains_both_teachers_and_every_layer(
    data, exported, untrained_convnext, untrained_dinov2, tmp_path
):
    stage = yaml.safe_load((files("xcad_training") / "recipes/dermoscopy-matched.yaml").read_text())["diagnosis"]
    brief = {"rounds": 1, "steps_per_round": 3, "batch": 8, "compiled": False}
    convnext, dinov2 = stage["distillation"]["teachers"]
    convnext |= brief | {"model": untrained_convnext, "size": 64}
    dinov2 |= brief | {"model": untrained_dinov2, "size": 56}
    recipe = write_recipe(tmp_path / "recipe.yaml", parent=str(exported), diagnosis=stage | brief, lexicon=None)
    trained = Model.from_checkpoint(train(load_recipe(recipe), data, tmp_path)).diagnosis.encoder
    start = Model.from_bundle(Bundle(exported)).diagnosis.encoder
    assert len(list(tmp_path.glob("resume-teacher*"))) == 2
    assert not any(map(torch.equal, trained.parameters(), start.parameters()))


def test_a_teacher_with_every_layer_frozen_is_refused(data, recipe, untrained_convnext):
    student = load_recipe(recipe)
    images = validation_images(data, Model(student))
    with pytest.raises(DataError, match="every layer of the teacher"):
        TeacherTraining(
            TeacherStage(model=untrained_convnext, frozen=["stem", "stages", "head"]), student, images, images, ""
        )
