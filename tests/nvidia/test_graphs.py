"""The shipped graphs against TensorRT's rules, and through its real builder."""

import importlib.util
import platform

import numpy as np
import pytest

from xcad.backends.tensorrt import TensorRt
from xcad.bundle import GRAPHS, Bundle
from xcad.errors import BackendError

onnx = pytest.importorskip("onnx")

# Operators that TensorRT 10.3's parser supports with static shapes. Check its source before adding one: it turns
# LogSoftmax and ReduceLogSumExp into forms that overflow.
FLOOR = """
    Add ArgMax BatchNormalization Cast Concat Conv Equal Exp Expand Gather Gemm Log MatMul MaxPool Min Mul
    ReduceMax ReduceMean ReduceSum Relu Reshape Resize Sigmoid Slice Softmax Split Squeeze Sub Tanh Transpose Unsqueeze
"""
Type = onnx.TensorProto

every_graph = pytest.mark.parametrize(("graph", "precision"), [(g, p) for g in GRAPHS for p in ("fp32", "fp16")])


@pytest.fixture(scope="module", params=["dermoscopy", "breast-mass"])
def bundle(request):
    return Bundle(request.param)


def inferred(bundle, graph, precision):
    model = onnx.shape_inference.infer_shapes(onnx.load(bundle.graph(graph, precision)), True, True, True)
    values = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    return model, {value.name: value.type.tensor_type for value in values}


@every_graph
def test_graphs_keep_to_the_floor(bundle, graph, precision):
    model, types = inferred(bundle, graph, precision)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    assert model.ir_version in (8, 9) and not model.functions
    assert {node.op_type for node in model.graph.node} <= set(FLOOR.split())
    for name in (name for node in model.graph.node for name in node.output):
        assert types[name].HasField("shape") and all(size.dim_value > 0 for size in types[name].shape.dim), name
    assert {types[name].elem_type for name in bundle.tensors[graph]} <= {Type.FLOAT, Type.INT32, Type.UINT8}
    assert {node.op_type for node in model.graph.node if "pixels" in node.input} <= {"Cast"}  # all that uint8 may do


@every_graph
def test_a_log_is_only_taken_of_a_sum(bundle, graph, precision):
    """A masked choice has probability 0, and its log would turn every score into NaN."""
    nodes = onnx.load(bundle.graph(graph, precision), load_external_data=False).graph.node
    sums = {node.output[0] for node in nodes if node.op_type == "ReduceSum"}
    assert {node.input[0] for node in nodes if node.op_type == "Log"} <= sums


@pytest.mark.parametrize("graph", GRAPHS)
def test_fp16_graphs_compute_in_fp16_but_not_their_softmax_or_masks(bundle, graph):
    model, types = inferred(bundle, graph, "fp16")
    for node in model.graph.node:
        if node.op_type in ("Softmax", "Log", "ArgMax", "Exp"):
            assert types[node.input[0]].elem_type == Type.FLOAT
        if node.op_type in ("Conv", "Gemm"):
            assert types[node.output[0]].elem_type == Type.FLOAT16
    for tensor in model.graph.initializer:
        if tensor.data_type in (Type.FLOAT, Type.FLOAT16):
            assert np.abs(onnx.numpy_helper.to_array(tensor)).max() <= np.finfo(np.float16).max


@pytest.fixture(scope="module")
def rtx():
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("TensorRT for RTX, the only TensorRT that builds without a GPU, is for x86-64 only")
    if importlib.util.find_spec("tensorrt_rtx") is None:
        pytest.skip("needs tensorrt-rtx")
    return TensorRt(importlib.import_module("tensorrt_rtx"))


@every_graph
def test_real_engines_build(rtx, bundle, graph, precision):
    weights = sum(tensor.ByteSize() for tensor in onnx.load(bundle.graph(graph, precision)).graph.initializer)
    assert len(rtx.build(bundle.graph(graph, precision))) > weights / 2


def test_turing_gets_fp16_engines_and_a_reason_for_having_no_fp32_ones(rtx, bundle):
    assert all(rtx.build(bundle.graph(graph, "fp16"), (7, 5)) for graph in GRAPHS)
    with pytest.raises(BackendError, match="Turing"):
        rtx.build(bundle.graph("sentence_step", "fp32"), (7, 5))


def test_the_real_parser_s_complaint_is_passed_on(rtx, bundle, tmp_path):
    model = onnx.load(bundle.graph("sentence_step", "fp32"))
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Unheard"
    onnx.save(model, tmp_path / "odd.onnx")
    with pytest.raises(BackendError, match=r"can't read odd\.onnx: .*(Unheard|[Pp]lugin)"):
        rtx.build(tmp_path / "odd.onnx")
