"""Exported models as teachers."""

import json
import shutil

import pytest
import torch
from drawn_data import write_recipe

from xcad.bundle import Bundle
from xcad.errors import BundleError, DataError
from xcad_training.bundle_teacher import BundleTeacher
from xcad_training.datasets import in_split, load_samples
from xcad_training.images import load_images
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe
from xcad_training.storage import load_state
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")


def student_of(bundles, recipe, folder, blended=0.5, stage=None, **changes):
    distillation = {"bundles": [str(bundle) for bundle in bundles], "blended": blended, "weight": 20}
    diagnosis = load_recipe(recipe).diagnosis.model_dump() | {"distillation": distillation} | (stage or {})
    return write_recipe(folder / "student.yaml", diagnosis=diagnosis, lexicon=None, **changes)


def validation_images(data, model):
    return load_images(in_split(load_samples(data, ["ham10000"]), "val"), model.taxonomy, model.recipe.preprocessing)


def test_a_student_learns_from_a_bundle_beside_its_recipe_and_records_no_path(data, exported, recipe, tmp_path):
    shutil.copytree(exported, tmp_path / "teacher")
    # The labels reach one picture in 16, and the teacher's verdicts outweigh them.
    student = student_of(["teacher"], recipe, tmp_path, blended=0.95, stage={"early_sizes": {32: 0.2}})
    model = Model.from_checkpoint(train(load_recipe(student), data, tmp_path / "run"))
    val = validation_images(data, model)
    diagnoses = model(torch.from_numpy(val.pixels)).log_nodes[:, model.taxonomy.leaves].argmax(1)
    assert (diagnoses.numpy() == val.labels).mean() > 0.7
    assert model.recipe.teaching_bundles == ["tiny 0"]
    assert str(tmp_path) not in json.dumps(model.recipe.model_dump(mode="json"))


def test_a_teacher_gives_its_own_scores_in_the_order_of_the_students_taxonomy(data, exported, tmp_path):
    own = Model.from_bundle(Bundle(exported))
    student = Model(load_recipe(write_recipe(tmp_path / "recipe.yaml", taxonomy="isic2018-inverted")))
    order = [own.taxonomy.codes.index(code) for code in student.taxonomy.codes]
    assert order != sorted(order)
    pixels = torch.from_numpy(validation_images(data, own).pixels)
    with torch.no_grad():
        logits, cells = BundleTeacher(Bundle(exported), student.recipe)(pixels.float())
        wanted = own(pixels)
    assert (logits.exp() - wanted.log_nodes[:, own.taxonomy.leaves].exp()[:, order]).abs().sum(1).mean() < 0.1
    assert torch.cosine_similarity(cells.flatten(2).mT, wanted.features, -1).mean() > 0.99


def test_both_kinds_of_teacher_teach_together(data, exported, untrained_dinov2, recipe, tmp_path):
    brief = {"rounds": 1, "steps_per_round": 2, "batch": 2}
    both = {"bundles": [str(exported)], "teachers": [brief | {"model": untrained_dinov2, "size": 56}]}
    student = student_of([], recipe, tmp_path, stage=brief | {"distillation": both, "early_sizes": {32: 0.5}})
    train(load_recipe(student), data, tmp_path)
    weights = load_state(tmp_path / "resume-diagnosis.safetensors")["state_dict"]
    assert {name.split(".")[2] for name in weights if name.startswith("distiller.heads.")} == {"0", "1"}


def test_a_student_takes_on_its_teachers_licences_and_hears_of_another_split(data, recipe, tmp_path, caplog):
    caplog.set_level("INFO", "xcad")
    student = student_of(["dermoscopy"], recipe, tmp_path, stage={"rounds": 1, "steps_per_round": 1, "batch": 2})
    train(load_recipe(student), data, tmp_path / "run")
    assert "learns from dermoscopy, so it inherits the licences" in caplog.text
    assert "the teacher dermoscopy learnt from another split of ham10000" in caplog.text
    learnt_from = Model.from_checkpoint(tmp_path / "run").lineage.training_data
    assert all(entry in learnt_from for entry in Bundle("dermoscopy").manifest["training_data"])


@pytest.mark.parametrize(
    ("teacher", "changes", "message"),
    [
        ("breast-mass", {}, "knows MALIGNANT, BENIGN, and the recipe's diagnoses are MEL"),
        ("dermoscopy", {"shades_of_gray": None}, "learnt with shades_of_gray: 6"),
        ("dermoscopy", {"stretch_contrast": True}, "learnt with stretch_contrast: False"),
        ("absent", {}, "absent is neither a shipped model"),
    ],
)
def test_a_teacher_that_does_not_fit_is_named_before_training(data, recipe, tmp_path, teacher, changes, message):
    with pytest.raises((DataError, BundleError), match=message):
        train(load_recipe(student_of([teacher], recipe, tmp_path, **changes)), data, tmp_path / "run")
    assert not (tmp_path / "run").exists()
