"""The CPU's sentence graph, which says everything in one call, against PyTorch word by word."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.bundle import Bundle
from xcad.lexicon import BOUNDARY
from xcad_export.phrasing import whole_sentence_graph
from xcad_export.weights import write_weights
from xcad_training.justifier_data import fixed_sentence
from xcad_training.model import Model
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


def say_in_both(model, shape, session, choices, gates):
    """The graph's outputs, once its words are known to be PyTorch's."""
    enabled, candidates = model.masks.start(model.masks.facts(torch.tensor([choices])))
    state, word = model.justifier.first_state(gates), torch.tensor([BOUNDARY], dtype=torch.int32)
    inputs = {"gates": gates, "enabled": enabled, "candidates": candidates, "lstm": torch.cat(state)}
    inputs = {name: tensor.numpy() for name, tensor in inputs.items()} | {"words": np.zeros(shape, np.int32)}
    outputs = dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))

    newest_first = []
    while newest_first[:1] != [BOUNDARY]:
        word, candidates, state = model.speak(gates, enabled, candidates, word, state)
        newest_first.insert(0, int(word))
    assert outputs["next_words"].ravel().tolist() == newest_first + [BOUNDARY] * (np.prod(shape) - len(newest_first))
    return outputs, newest_first[::-1]


@given(seed=st.integers(0, 10**6))
@torch.no_grad()
def test_one_call_says_what_pytorch_says_word_by_word(speaker, seed):
    model, random = speaker[0], np.random.default_rng(seed)
    choices = [random.integers(len(values)) for values in model.grammar.values.values()]
    say_in_both(
        *speaker, choices, torch.from_numpy(random.standard_normal((1, 4 * model.justifier.hidden), np.float32))
    )


@torch.no_grad()
def test_a_draft_is_kept_exactly_when_the_lstm_would_say_it(bundle, lesion):
    model, graph = Model.from_bundle(bundle), onnx.load(bundle.graph("sentence_step", "int8"))
    graph.graph.output.append(onnx.helper.make_tensor_value_info("accepted", onnx.TensorProto.BOOL, None))
    session = import_onnxruntime().InferenceSession(graph.SerializeToString())
    shape, kept = bundle.tensors["sentence_step"]["words"]["shape"], []
    features, log_nodes, *_ = model(torch.from_numpy(bundle.preprocessing.apply(lesion))[None])
    seen = model.justifier.look(features, log_nodes[:, model.taxonomy.leaves].exp()).text_feature
    for choices in itertools.product(*(range(len(values)) for values in model.grammar.values.values())):
        gates = model.justifier.gates(seen, model.masks.facts(torch.tensor([choices])))
        outputs, words = say_in_both(model, shape, session, choices, gates)
        kept.append(outputs["accepted"].item())
        assert kept[-1] == (words == fixed_sentence(model, choices)[: len(words)])
    assert set(kept) == {True, False}
