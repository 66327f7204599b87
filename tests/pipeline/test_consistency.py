"""The loss on how a picture's views differ."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from xcad.views import VIEWS, turn
from xcad_training.consistency import disagreement, in_views
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.images import Images
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe


def test_the_views_are_those_that_the_runtime_averages():
    picture = torch.arange(27, dtype=torch.uint8).reshape(1, 3, 3, 3)
    shown = in_views(picture, 8)
    assert torch.equal(shown[:1], picture)
    assert sorted(shown.tolist()) == sorted(turn(picture[0].numpy(), view).tolist() for view in VIEWS)


@given(seed=st.integers(0, 99), views=st.integers(2, 4))
def test_only_views_of_the_same_picture_have_to_agree(seed, views):
    log_leaves = torch.randn(3, 7, generator=torch.Generator().manual_seed(seed)).log_softmax(-1)
    assert disagreement(log_leaves.repeat(views, 1), views) == pytest.approx(0, abs=1e-5)
    assert disagreement(log_leaves.repeat_interleave(views, 0), views) > 0.01


def test_the_weight_adds_to_the_loss_only_where_a_view_changes_the_picture(recipe):
    loaded = load_recipe(recipe)
    torch.manual_seed(0)
    network, noise = Model(loaded).diagnosis.eval(), torch.randint(256, (7, 64, 64, 3), dtype=torch.uint8)
    network.decoder.w_o.weight.data *= 300  # untrained, it would say nearly the same of everything
    outlines, labels, sources = torch.ones(7, 64, 64), torch.arange(7), torch.zeros(7, dtype=torch.int64)
    images = Images(*(each.numpy() for each in (noise, labels, outlines, sources)))

    @torch.no_grad()
    def loss(pixels, weight):
        stage = loaded.diagnosis.model_copy(update={"consistency_weight": weight})
        training = DiagnosisTraining(network, loaded.model_copy(update={"diagnosis": stage}), images, images, "")
        torch.manual_seed(0)
        return training.loss((pixels, outlines, labels, sources, labels)).item()

    added = loss(noise, 100) - loss(noise, 0)
    assert added > 0.01 and loss(noise, 300) - loss(noise, 0) == pytest.approx(3 * added, rel=0.01)
    symmetric = in_views(noise, 8).unflatten(0, (8, -1)).amax(0)
    assert loss(symmetric, 100) == pytest.approx(loss(symmetric, 0), abs=1e-3)
