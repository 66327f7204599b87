"""The loss on how a picture's views differ."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from xcad.errors import DataError
from xcad.views import VIEWS, turn
from xcad_training.consistency import disagreement, in_views
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.images import Images
from xcad_training.model import Model
from xcad_training.recipe import parse_recipe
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


def with_options(recipe, **options):
    content = load_recipe(recipe).model_dump()
    return parse_recipe(content | {"diagnosis": content["diagnosis"] | options}, "the recipe")


def training_on_noise(recipe, **options):
    loaded, random = with_options(recipe, batch=8, early_sizes={}, **options), np.random.default_rng(0)
    torch.manual_seed(0)
    network, pixels = Model(loaded).diagnosis.eval(), random.integers(256, size=(7, 64, 64, 3), dtype=np.uint8)
    network.decoder.w_o.weight.data *= 300
    images = Images(pixels, np.arange(7), pixels[..., 0].copy(), np.zeros(7, np.int64))
    return DiagnosisTraining(network, loaded, images, images, "")


@pytest.mark.parametrize(("share", "redrawn"), [(0.01, 1), (0.5, 4), (1, 8)])
def test_a_second_view_is_redrawn_or_else_turned_with_its_outline(recipe, share, redrawn):
    training = training_on_noise(recipe, consistency_weight=1, redrawn_views=share)
    pixels, outlines, labels, _, positions = training.draw(np.random.default_rng(1), 0)
    assert len(pixels) == 16 and torch.equal(positions[:8], positions[8:]) and torch.equal(labels, positions)
    layered = np.concatenate([pixels, outlines[..., None]], -1)
    turned = [any(np.array_equal(turn(layered[row], view), layered[row + 8]) for view in VIEWS[1:]) for row in range(8)]
    assert turned == [False] * redrawn + [True] * (8 - redrawn)


@torch.no_grad()
def test_redrawn_views_have_to_agree_and_both_learn_the_label(recipe):
    light, heavy = (training_on_noise(recipe, consistency_weight=weight, redrawn_views=1) for weight in (1e-9, 100))
    batch = light.draw(np.random.default_rng(1), 0)
    firsts, seconds = (tuple(part[half] for part in batch) for half in (slice(8), slice(8, 16)))
    twice = [tuple(torch.cat([part, part]) for part in half) for half in (firsts, seconds)]
    first, second = (light.loss(half).item() for half in twice)
    assert heavy.loss(batch).item() > light.loss(batch).item() + 0.01
    assert heavy.loss(twice[0]).item() == pytest.approx(first, abs=1e-3)
    assert first != pytest.approx(second, abs=1e-3)
    assert light.loss(batch).item() == pytest.approx((first + second) / 2, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"consistency_weight": 1, "distillation": {"teachers": [{}]}}])
def test_redrawn_views_are_refused_where_they_would_do_nothing(recipe, options):
    with pytest.raises(DataError, match="redrawn_views needs a consistency_weight"):
        with_options(recipe, redrawn_views=0.5, **options)
