"""Teachers, and balancing within each source."""

from collections import Counter

import pytest
import torch
from drawn_data import write_recipe
from transformers import BertConfig, BertModel

from xcad.errors import DataError
from xcad_training.datasets import in_split, load_samples
from xcad_training.distillation import Distiller
from xcad_training.images import load_images
from xcad_training.losses import drawn_shares, halfway_chances
from xcad_training.model import Model
from xcad_training.recipe import Distillation, TeacherStage
from xcad_training.recipe_files import load_recipe
from xcad_training.storage import load_state
from xcad_training.teacher import Teacher
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_student_learns_from_its_teacher_alone_and_a_second_student_reuses_it(
    data, untrained_dinov2, tmp_path, recipe
):
    teacher = {"model": untrained_dinov2, "size": 56, "rounds": 1, "steps_per_round": 60, "learning_rate": 0.01}
    # The labels reach one picture in 16, and the teacher's verdicts outweigh them.
    distillation = {"teachers": [teacher], "blended": 0.95, "weight": 20}
    stage = load_recipe(recipe).diagnosis.model_dump() | {"distillation": distillation, "balance": "sources"}
    stage["augmentation"] = {"sharpness": 0.5}
    taught = load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None))
    model = Model.from_checkpoint(train(taught, data, tmp_path))
    val = load_images(in_split(load_samples(data, ["ham10000"]), "val"), model.taxonomy, taught.preprocessing)
    diagnoses = model(torch.from_numpy(val.pixels)).log_nodes[:, model.taxonomy.leaves].argmax(1)
    assert (diagnoses.numpy() == val.labels).mean() > 0.7
    assert not any("teacher" in name for name in load_state(tmp_path / "resume-diagnosis.safetensors")["state_dict"])

    written = (tmp_path / "resume-teacher1.safetensors").stat().st_mtime_ns
    (tmp_path / "resume-diagnosis.safetensors").unlink()
    brief = stage | {"rounds": 1, "steps_per_round": 1}
    train(load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=brief, lexicon=None)), data, tmp_path)
    assert (tmp_path / "resume-teacher1.safetensors").stat().st_mtime_ns == written


def test_every_view_shows_the_same_pictures_and_only_the_last_are_blends(untrained_dinov2):
    entry = TeacherStage(model=untrained_dinov2)
    distiller = Distiller(Distillation(teachers=[entry] * 3, blended=0.5), [Teacher(entry, 7)] * 3, depth=8)
    torch.manual_seed(0)
    pixels = torch.randint(256, (4, 6, 6, 3), dtype=torch.uint8)
    shown, labelled = distiller.show(pixels)
    upright, *others = shown.chunk(3)
    assert [torch.equal(*pair) for pair in zip(upright, pixels.float(), strict=True)] == [True, True, False, False]
    assert labelled == 2
    for view in others:
        assert not torch.equal(view, upright)
        assert torch.equal(view.flatten(1).sort().values, upright.flatten(1).sort().values)


def test_a_patchwork_takes_whole_regions_from_each_picture_and_an_overlay_is_even(untrained_dinov2):
    entry = TeacherStage(model=untrained_dinov2)
    distiller = Distiller(Distillation(teachers=[entry], blended=0.5, patchwork=0.5), [Teacher(entry, 7)], depth=8)
    torch.manual_seed(0)
    black_and_white = torch.tensor([0, 255] * 4, dtype=torch.uint8)[:, None, None, None].repeat(1, 64, 64, 3)
    shown, labelled = distiller.show(black_and_white)
    patchworks, overlays = shown[labelled : len(black_and_white)].flatten(1).chunk(2)
    for levels in patchworks:
        black, white = (levels < 25).float().mean(), (levels > 230).float().mean()
        assert min(black, white) > 0.05 and black + white > 0.6
    assert torch.equal(overlays.amin(1), overlays.amax(1))


def test_a_teacher_that_is_missing_or_of_another_kind_is_named(tmp_path):
    with pytest.raises(DataError, match="can't load the teacher"):
        Teacher(TeacherStage(model=str(tmp_path)), 7)
    config = BertConfig(vocab_size=9, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(DataError, match="to be a siglip or dinov2 model, got bert"):
        Teacher(TeacherStage(model=str(tmp_path)), 7)


def test_each_source_has_its_own_shares_and_none_is_zero():
    labels, sources = torch.tensor([0, 0, 0, 0, 1]), torch.tensor([0, 0, 0, 1, 1])
    chances = halfway_chances(labels)
    assert chances.tolist() == pytest.approx([1 / 6] * 4 + [1 / 3])
    assert drawn_shares(labels, chances, sources, apart=False).flatten().tolist() == pytest.approx([2 / 3, 1 / 3] * 2)
    apart = drawn_shares(labels, chances, sources, apart=True)
    assert apart.flatten().tolist() == pytest.approx([0.9 + 0.2 / 3, 0.1 / 3, 0.3 + 0.2 / 3, 0.6 + 0.1 / 3])


@pytest.mark.parametrize(("one_view_each", "judged"), [(False, 8), (True, 4)])
def test_a_lone_teacher_may_skip_the_second_view_which_still_learns_its_verdict(
    one_view_each, judged, untrained_dinov2
):
    entry = TeacherStage(model=untrained_dinov2, size=28)
    teacher, counts = Teacher(entry, 7), []
    teacher.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0])))
    distiller = Distiller(Distillation(teachers=[entry], one_view_each=one_view_each), [teacher], depth=8)
    torch.manual_seed(0)
    shown, _ = distiller.show(torch.randint(256, (4, 28, 28, 3), dtype=torch.uint8))
    log_leaves = torch.randn(8, 7, requires_grad=True)
    distiller(shown, torch.randn(8, 4, 8), log_leaves).backward()
    assert sum(counts) == judged
    assert (log_leaves.grad.abs().sum(1) > 0).all()


@pytest.mark.parametrize(("per_step", "judges", "views"), [(1, 1, 2), (2, 2, 2), (3, 3, 3), (9, 4, 4), (None, 4, 4)])
def test_teachers_take_turns_and_only_a_step_s_judges_shape_its_loss(per_step, judges, views, untrained_dinov2):
    entry, asked, turns = TeacherStage(model=untrained_dinov2, size=28), [], Counter()
    teachers = [Teacher(entry, 7) for _ in range(4)]
    for number, teacher in enumerate(teachers):
        teacher.head.bias.data = 50 * torch.eye(7)[number]  # each is sure of a leaf of its own
        teacher.register_forward_pre_hook(lambda *_, number=number: asked.append(number))
    distiller = Distiller(Distillation(teachers=[entry] * 4, teachers_per_step=per_step), teachers, depth=8)
    torch.manual_seed(0)
    for _ in range(40):
        asked.clear()
        distiller.zero_grad()
        shown, _ = distiller.show(torch.randint(256, (2, 28, 28, 3), dtype=torch.uint8))
        log_leaves = torch.zeros(len(shown), 7, requires_grad=True)
        distiller(shown, torch.randn(len(shown), 4, 8), log_leaves).backward()
        assert (len(set(asked)), len(asked), len(shown)) == (judges, views, 2 * views)
        assert {leaf for leaf in range(7) if (log_leaves.grad[:, leaf] < 0).all()} == set(asked)
        assert {number for number, head in enumerate(distiller.heads) if head[0].weight.grad.any()} == set(asked)
        turns.update(set(asked))
    assert min(turns[number] for number in range(4)) >= 5 * judges
