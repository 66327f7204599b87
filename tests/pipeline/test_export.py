"""The shipped graphs against PyTorch, and the pieces of export."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from xcad import known_answer, load_image
from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad.suitability import WHITENING, Axis, Suitability, direction, distance, look_at
from xcad_export.fitting import fit_threshold, has_near_tie
from xcad_export.graphs import split_model
from xcad_export.parity import compare, run_on_cpu
from xcad_export.quantisation import fused_operators
from xcad_export.rounding import round_weights
from xcad_export.suitability import fit_suitability
from xcad_export.unfolding import unfold_first_convolution
from xcad_training.artefacts import dark_surround
from xcad_training.datasets import in_split, load_samples
from xcad_training.images import preprocessed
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


def test_a_surround_is_usual_only_for_a_model_that_trained_with_some(data, exported, tmp_path):
    bundle, random = Bundle(exported), np.random.default_rng(0)
    training = in_split(load_samples(data, ["ham10000"]), "train")
    framed = [bundle.preprocessing.apply(dark_surround(sample.pixels(), random)) for sample in training]
    outputs, distances = run_on_cpu(bundle, "int8", framed), []
    for share in (0, 0.06):
        bundle.manifest["recipe"]["diagnosis"]["augmentation"]["artefacts"] = share
        fit_suitability(bundle, 10 * training, outputs, tmp_path)
        whitening = np.load(tmp_path / WHITENING)
        distances.append(np.median([distance(whitening, each.summary, direction) for each in outputs]))
    assert distances[0] > 1.5 * distances[1]


@pytest.mark.parametrize("framed", [0, 3])
def test_masks_are_rare_only_if_the_training_images_have_none(data, exported, tmp_path, framed):
    bundle, training = Bundle(exported), in_split(load_samples(data, ["ham10000"]), "train")
    for index in range(framed):
        Image.fromarray(np.pad(training[index].pixels(), ((20, 20), (0, 0), (0, 0)))).save(tmp_path / f"{index}.png")
        training[index] = replace(training[index], image=tmp_path / f"{index}.png")
    outputs = run_on_cpu(bundle, "int8", [bundle.preprocessing.apply(sample.pixels()) for sample in training[-5:]])
    assert fit_suitability(bundle, training, outputs, tmp_path)["masks_are_rare"] == (not framed)


def as_pictures(samples, folder, change):
    for index, sample in enumerate(samples):
        Image.fromarray(change(index, sample.pixels())).save(folder / f"{sample.name}.png")
    return [replace(sample, image=folder / f"{sample.name}.png") for sample in samples]


def fitted_limits(bundle, samples, folder):
    validated = run_on_cpu(bundle, "int8", preprocessed(in_split(samples, "val"), bundle.preprocessing))
    return fit_suitability(bundle, in_split(samples, "train"), validated, folder)


@pytest.mark.parametrize("mixed", [False, True])
def test_negatives_are_told_apart_unless_the_data_has_both_polarities(data, tmp_path, caplog, mixed):
    caplog.set_level("INFO", "xcad")

    def in_grey(index, picture):
        return picture[..., 1] if mixed and index % 2 else 255 - picture[..., 1]

    bundle, samples = Bundle("breast-mass"), as_pictures(load_samples(data, ["ham10000"]), tmp_path, in_grey)
    limits = fitted_limits(bundle, samples, tmp_path)
    assert (limits["negatives"] is None) == ("won't check for negatives" in caplog.text) == mixed
    bundle.manifest["suitability"] |= {"negatives": limits["negatives"], "foreign": np.inf}
    for inverted in (False, True):
        pictures = [255 - each.pixels() if inverted else each.pixels() for each in in_split(samples, "test")]
        outputs = run_on_cpu(bundle, "int8", map(bundle.preprocessing.apply, pictures))
        for picture, each in zip(pictures, outputs, strict=True):
            reason, doubts = Suitability(bundle).judge(look_at(picture, picture), each.summary)
            codes = {notice.code for notice in (reason, *doubts) if notice}
            assert bool(codes & {"negative", "maybe_negative"}) == (inverted and not mixed)


def test_haze_is_fitted_for_colour_pictures(data, tmp_path):
    bundle, samples = Bundle("dermoscopy"), load_samples(data, ["ham10000"])
    haze, tested = Axis(fitted_limits(bundle, samples, tmp_path)["haze"]), in_split(samples, "test")
    for veiled in (False, True):
        pictures = [each.pixels() // 2 + 110 if veiled else each.pixels() for each in tested]
        outputs = run_on_cpu(bundle, "int8", map(bundle.preprocessing.apply, pictures))
        assert np.mean([haze.verdict(each.summary) is not None for each in outputs]) == pytest.approx(
            int(veiled), abs=0.15
        )


@pytest.mark.parametrize("pairs", [False, True])
def test_split_attention_is_rare_only_if_the_training_images_show_one_lesion(data, tmp_path, caplog, pairs):
    caplog.set_level("INFO", "xcad")
    samples = as_pictures(load_samples(data, ["ham10000"]), tmp_path, lambda _, one: np.hstack([one] * (1 + pairs)))
    limits = fitted_limits(Bundle("dermoscopy"), samples, tmp_path)
    assert limits["split_attention_is_rare"] == (not pairs) and "negatives" not in limits
    assert ("won't warn of several lesions" in caplog.text) == pairs
