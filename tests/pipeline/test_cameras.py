"""Pictures as other cameras would take them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from xcad_training.cameras import through_other_cameras
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.images import Images
from xcad_training.model import Model
from xcad_training.recipe import Distillation
from xcad_training.recipe_files import load_recipe


def changed(before, after):
    return (after - before).abs().flatten(1).amax(1) > 0.01


@given(seed=st.integers(0, 99), share=st.floats(0, 1))
def test_that_share_of_the_pictures_changes_and_stays_in_range(seed, share):
    torch.manual_seed(seed)
    pictures = torch.randint(256, (400, 4, 4, 3), dtype=torch.uint8)
    taken = through_other_cameras(pictures, share)
    assert taken.min() >= 0 and taken.max() <= 255
    assert changed(pictures, taken).float().mean() == pytest.approx(share * 15 / 16, abs=0.1)


def test_a_reduced_picture_that_overshoots_black_stays_finite():
    assert through_other_cameras(torch.full((64, 4, 4, 3), -9.0), 1).isfinite().all()


def test_a_lesion_stays_darker_than_its_skin():
    torch.manual_seed(0)
    pictures = torch.full((200, 16, 16, 3), 200.0)
    pictures[:, :8] = torch.tensor([150.0, 110, 90])
    taken = through_other_cameras(pictures, 1)
    assert (taken[:, :8].mean((1, 2, 3)) < taken[:, 8:].mean((1, 2, 3))).all()


@pytest.mark.parametrize("share", [0, 1])
def test_the_teacher_sees_the_pictures_unchanged(recipe, share):
    class Witness(torch.nn.Linear):
        width = 4

        def forward(self, pictures):
            taught.append(pictures)
            return torch.zeros(len(pictures), 7), torch.rand(len(pictures), 4, 2, 2)

    torch.manual_seed(0)
    loaded, taught, learnt = load_recipe(recipe), [], []
    options = {"other_cameras": share, "distillation": Distillation(bundles=["witness"], blended=0)}
    loaded = loaded.model_copy(update={"diagnosis": loaded.diagnosis.model_copy(update=options)})
    network, pixels = Model(loaded).diagnosis, torch.randint(256, (7, 64, 64, 3), dtype=torch.uint8)
    network.encoder.register_forward_pre_hook(lambda _, inputs: learnt.append(inputs[0]))
    batch = pixels, torch.ones(7, 64, 64), torch.arange(7), torch.zeros(7, dtype=torch.int64)
    images = Images(*(batch[index].numpy() for index in (0, 2, 1, 3)))
    DiagnosisTraining(network, loaded, images, images, "", teachers=[Witness(1, 1)]).loss((*batch, batch[2]))
    assert torch.equal(taught[0], pixels.float())
    assert changed(torch.cat(taught), learnt[0]).float().mean() == pytest.approx(share, abs=0.3)
