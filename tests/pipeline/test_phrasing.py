"""The CPU's sentence graph, which says everything in one call, against PyTorch word by word."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.bundle import Bundle
from xcad.lexicon import BOUNDARY
from xcad_export.drafts import draft_graph
from xcad_export.phrasing import whole_sentence_graph
from xcad_export.weights import write_weights
from xcad_training.model import Model, fixed_sentence
from xcad_training.recipe import parse_recipe

SLOTS = "{symmetry} {border} {main colour} {colours} {pigment network} {diagnosis}"
NO_CHOICE = " ".join(f"word{number}" for number in range(19))


def untrained(templates, folder):
    """Random weights choose every phrase sooner or later, and forget little of what they have read."""
    recipe = Bundle().manifest["recipe"]
    recipe["diagnosis"]["network"] |= {"encoder": "test_resnet", "drop_path": 0}
    recipe["lexicon"]["templates"] = templates or recipe["lexicon"]["templates"]
    torch.manual_seed(0)
    model = Model(parse_recipe(recipe, "test")).eval()
    with torch.no_grad():
        for layer in (model.justifier.lower.gates, model.justifier.upper.gates, model.justifier.predict):
            layer.weight *= 4
    model.round_to_fp16()
    shape = [model.grammar.steps, 1]
    graph = whole_sentence_graph(model, shape, write_weights(model, folder))
    (folder / "sentence.onnx").write_bytes(graph.SerializeToString())
    return model, shape, folder / "sentence.onnx"


@pytest.fixture(
    scope="module",
    params=["dermoscopy", "breast-mass", [], [f"{NO_CHOICE} {SLOTS} {NO_CHOICE}"], [SLOTS]],
    ids=["dermoscopy", "breast-mass", "untrained", "long runs", "bare slots"],
)
def speaker(request, tmp_path_factory):
    if isinstance(request.param, str):
        bundle = Bundle(request.param)
        shape, path = bundle.tensors["sentence_step"]["words"]["shape"], bundle.graph("sentence_step", "int8")
        model = Model.from_bundle(bundle)
    else:
        model, shape, path = untrained(request.param, tmp_path_factory.mktemp("graph"))
    return model, shape, import_onnxruntime().InferenceSession(str(path))


def say_in_pytorch(model, shape, choices, gates):
    """The sentence step's inputs, and the words that it must give."""
    enabled, candidates = model.masks.start(model.masks.facts(torch.tensor([choices])))
    state, word = model.justifier.first_state(gates), torch.tensor([BOUNDARY], dtype=torch.int32)
    inputs = {"gates": gates, "enabled": enabled, "candidates": candidates, "lstm": torch.cat(state)}
    inputs = {name: tensor.numpy() for name, tensor in inputs.items()} | {"words": np.zeros(shape, np.int32)}
    newest_first = []
    while newest_first[:1] != [BOUNDARY]:
        word, candidates, state = model.speak(gates, enabled, candidates, word, state)
        newest_first.insert(0, int(word))
    return inputs, newest_first + [BOUNDARY] * (np.prod(shape) - len(newest_first))


@given(seed=st.integers(0, 10**6))
@torch.no_grad()
def test_one_call_says_what_pytorch_says_word_by_word(speaker, seed):
    (model, shape, session), random = speaker, np.random.default_rng(seed)
    choices = [random.integers(len(values)) for values in model.grammar.values.values()]
    gates = torch.from_numpy(random.standard_normal((1, 4 * model.justifier.hidden), np.float32))
    inputs, expected = say_in_pytorch(model, shape, choices, gates)
    assert session.run(["next_words"], inputs)[0].ravel().tolist() == expected


@torch.no_grad()
def test_a_draft_is_rejected_exactly_when_the_lstm_would_say_something_else(bundle, lesion, tmp_path):
    model, shape, rejections = Model.from_bundle(bundle), bundle.tensors["sentence_step"]["words"]["shape"], []
    graph = draft_graph(model, shape, write_weights(model, tmp_path))
    (tmp_path / "draft.onnx").write_bytes(graph.SerializeToString())
    session = import_onnxruntime().InferenceSession(str(tmp_path / "draft.onnx"))
    features, log_nodes, *_ = model(torch.from_numpy(bundle.preprocessing.apply(lesion))[None])
    seen = model.justifier.look(features, log_nodes[:, model.taxonomy.leaves].exp()).text_feature
    for choices in itertools.product(*(range(len(values)) for values in model.grammar.values.values())):
        gates = model.justifier.gates(seen, model.masks.facts(torch.tensor([choices])))
        inputs, expected = say_in_pytorch(model, shape, choices, gates)
        inputs = {"gates": inputs["gates"], "enabled": inputs["enabled"], "choices": np.array([choices], np.int32)}
        words, rejected = session.run(["next_words", "rejected"], inputs)
        assert [word for word in words.flat if word][::-1] == [word for word in fixed_sentence(model, choices) if word]
        rejections.append(bool(rejected.item()))
        assert rejections[-1] == (words.ravel().tolist() != expected)
    assert set(rejections) == {True, False}
