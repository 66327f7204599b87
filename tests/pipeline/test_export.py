"""The shipped graphs against PyTorch, and the pieces of export."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from xcad import known_answer, load_image
from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad_export.fitting import fit_threshold, has_near_tie, warn_of_guessing
from xcad_export.graphs import split_model
from xcad_export.parity import compare, run_on_cpu
from xcad_export.quantisation import fused_operators
from xcad_export.rounding import round_weights
from xcad_export.unfolding import unfold_first_convolution
from xcad_training.model import Model


@pytest.fixture(scope="module")
def model(bundle):
    return Model.from_bundle(bundle)


@pytest.mark.parametrize("shipped", ["dermoscopy", "breast-mass"])
@torch.no_grad()
def test_each_graph_agrees_with_pytorch_at_every_step(lesion, shipped):
    bundle = Bundle(shipped)
    model = Model.from_bundle(bundle)
    graphs = {name: graph for name, (graph, _) in split_model(model).items()}
    sessions = {name: import_onnxruntime().InferenceSession(str(bundle.graph(name, "fp32"))) for name in graphs}
    tensors = {
        "pixels": bundle.preprocessing.apply(lesion)[None],
        "log_nodes": np.zeros((1, len(model.taxonomy.nodes)), np.float32),
        "words": np.zeros(bundle.tensors["sentence_step"]["words"]["shape"], np.int32),
        "lstm": np.zeros((4, model.justifier.hidden), np.float32),
    }
    levels = [("taxonomy_step", vars(level)) for level in model.taxonomy.levels]
    for name, tables in [("encoder", {}), *levels, ("justify", {}), *[("sentence_step", {})] * len(tensors["words"])]:
        inputs = {key: (tensors | tables)[key] for key in graphs[name].inputs}
        expected = graphs[name](*map(torch.from_numpy, inputs.values()))
        for key, got, wanted in zip(graphs[name].outputs, sessions[name].run(None, inputs), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=2e-4, rtol=1e-4, err_msg=key)
            tensors[key.removeprefix("next_")] = got


def test_the_decoding_loop_equals_eager_pytorch(bundle, model):
    images = [bundle.preprocessing.apply(draw_lesion(seed)[0]) for seed in range(4)]
    difference = compare(list(map(model.explain, images)), run_on_cpu(bundle, "fp32", images), model.taxonomy)
    assert max(difference.probabilities, difference.maps) < 1e-4
    assert difference.same_sentence == difference.same_diagnosis == 1


@pytest.mark.parametrize("shipped", ["dermoscopy", "breast-mass"])
@torch.no_grad()
def test_no_word_of_the_known_answer_is_within_fp16_s_rounding_of_another(shipped):
    bundle = Bundle(shipped)
    model, picture = Model.from_bundle(bundle), load_image(bundle.file(known_answer.PICTURE))
    torch.manual_seed(0)
    # An fp16 logit near 10 moves in steps of 0.008, and each device rounds its own way.
    model.justifier.predict.register_forward_hook(lambda _, __, logits: logits + 0.05 * torch.rand_like(logits))
    assert all(model.explain(picture).words == bundle.manifest["known_answers"]["fp16"]["words"] for _ in range(4))


@torch.no_grad()
def test_a_near_tie_between_words_is_found(bundle):
    model, picture = Model.from_bundle(bundle), load_image(bundle.file(known_answer.PICTURE))
    words = model.explain(picture).words
    assert not has_near_tie(model, picture)
    for parameter in model.justifier.predict.parameters():
        parameter /= 1024  # every lead shrinks, and every winner stays
    assert has_near_tie(model, picture) and model.explain(picture).words == words


@torch.no_grad()
def test_no_activation_comes_near_fp16_s_limit_on_extreme_frames(bundle):
    model, peaks = Model.from_bundle(bundle), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d | torch.nn.Linear):
            layer.register_forward_hook(lambda _, __, output: peaks.append(output.abs().max()))
    shape = bundle.preprocessing.size, bundle.preprocessing.size, 3
    chequered = (np.indices(shape)[:2].sum(0) % 2 * 255).astype(np.uint8)
    for frame in [chequered, *(np.full(shape, colour, np.uint8) for colour in (0, 255, (255, 0, 0)))]:
        model.explain(frame)
    assert max(peaks) < 65504 / 10


def test_the_int8_encoder_is_fully_fused(bundle):
    path = bundle.graph("encoder", "int8")
    operators = fused_operators(path)
    convolutions = sum(node.op_type == "Conv" for node in onnx.load(path).graph.node)
    assert operators.count("QLinearConv") == convolutions > 0
    assert not {"Conv", "FusedConv", "Relu", "QuantizeLinear", "Cast"} & set(operators)


@given(width=st.integers(8, 70), kernel=st.sampled_from([3, 4, 7]), stride=st.integers(1, 4), padded=st.booleans())
def test_unfolding_leaves_every_bit_as_it_was(width, kernel, stride, padded):
    random, pad = np.random.default_rng(0), padded * (kernel // 2)
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        stem (uint8[1, 3, 9, {width}] pixels) => (uint8[1, 8, H, W] levels)
        <float step = {{0.1}}, uint8 zero = {{114}}> {{
            scaled = DequantizeLinear(pixels, step, zero)
            filters = DequantizeLinear(weights, step)
            sums = Conv<pads = [{pad}, {pad}, {pad}, {pad}], strides = [{stride}, {stride}]>(scaled, filters)
            levels = QuantizeLinear(sums, step, zero)
        }}""")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(random.integers(-2, 3, (8, 3, kernel, kernel), np.int8), "weights")
    )
    pixels = {"pixels": random.integers(80, 150, (1, 3, 9, width), np.uint8)}
    [whole] = import_onnxruntime().InferenceSession(model.SerializeToString()).run(None, pixels)
    unfold_first_convolution(model)
    [unfolded] = import_onnxruntime().InferenceSession(model.SerializeToString()).run(None, pixels)
    assert np.array_equal(unfolded, whole) and whole.std() > 3
    assert next(tensor for tensor in model.graph.initializer if tensor.name == "weights").dims[1] % 4 == 0


def test_int8_weights_cannot_saturate_without_vnni(bundle):
    tensors = onnx.load(bundle.graph("encoder", "int8")).graph.initializer
    filters = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if len(tensor.dims) == 4]
    assert {array.dtype for array in filters} == {np.dtype(np.int8)}
    largest = max(np.abs(array.astype(int)).max() for array in filters)
    assert largest > 60 and 2 * 255 * largest <= np.iinfo(np.int16).max


def test_rounding_in_turn_keeps_a_layer_s_output_better_than_rounding_each_weight():
    torch.manual_seed(0)
    weights, patches = torch.randn(16, 200), 3 + torch.randn(2000, 1) + 0.1 * torch.randn(2000, 200)
    rounded, steps, shift = round_weights(weights, patches[:1500])
    levels = rounded / steps[:, None]
    assert torch.allclose(levels, levels.round(), atol=1e-3) and levels.abs().max() <= 64.001
    nearest = (weights / steps[:, None]).round() * steps[:, None]
    error = (patches[1500:] @ (rounded - weights).T + shift).square().mean()
    assert error < 0.02 * (patches[1500:] @ (nearest - weights).T).square().mean()


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=60), st.sampled_from([0.5, 0.95, 1.0]))
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(thousandths, sensitivity):
    scores = np.array(thousandths) / 1000
    threshold = fit_threshold(np.append(scores, 0.5), np.arange(len(scores) + 1) < len(scores), sensitivity)
    assert np.mean(scores >= threshold) >= sensitivity > np.mean(scores >= threshold + 0.0005)


@pytest.mark.parametrize(("images", "leaves"), [(12, 2), (30, 3), (1000, 7)])
def test_a_model_that_guesses_is_warned_of_and_one_that_knows_is_not(caplog, images, leaves):
    random, labels = np.random.default_rng(0), np.arange(images) % leaves
    for _ in range(20):
        warn_of_guessing(np.eye(leaves)[labels] + random.random((images, leaves)), labels)
    assert not caplog.messages
    for _ in range(100):
        warn_of_guessing(random.random((images, leaves)), labels)
    assert sum("may be guessing" in message for message in caplog.messages) >= 95
