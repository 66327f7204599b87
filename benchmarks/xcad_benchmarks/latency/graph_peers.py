"""Peers that run the bundle's ONNX graphs with a runtime's ordinary API."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.bundle import Bundle, Precision
from xcad.decoding import Outputs
from xcad.lexicon import BOUNDARY
from xcad.preprocessing import Pixels
from xcad.views import log_mean
from xcad_benchmarks.latency import names
from xcad_benchmarks.latency.contenders import Contender, peer

Runner = Callable[[dict[str, Any]], Any]  # inputs by name, to outputs in the graph's order


def onnx_runtime(bundle: Bundle, threads: int) -> Contender:
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    sessions = {
        name: ort.InferenceSession(str(bundle.graph(name, "fp32")), options, ["CPUExecutionProvider"])
        for name in bundle.graphs
    }
    return peer(
        names.ONNX_RUNTIME,
        bundle,
        partial(_decode, bundle, {name: partial(s.run, None) for name, s in sessions.items()}),
    )


def openvino(bundle: Bundle, threads: int, precision: Precision) -> Contender:
    # Its model converter, which is not needed here, reports each import to Intel unless it can't be imported.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    from openvino import Core

    core = Core()
    # OpenVINO can't compile the sentence step that loops, which has no INT8 arithmetic either.
    paths = {name: bundle.graph(name, "fp32" if name == "sentence_step" else precision) for name in bundle.graphs}
    compiled = {
        name: core.compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": threads}) for name, path in paths.items()
    }
    runners = {name: lambda inputs, model=model: model(inputs).to_tuple() for name, model in compiled.items()}
    return peer(
        names.OPENVINO_INT8 if precision == "int8" else names.OPENVINO, bundle, partial(_decode, bundle, runners)
    )


def _diagnose(bundle: Bundle, encode: Runner, step: Runner, pixels: Pixels) -> tuple[Any, ...]:
    features, pooled, hidden, memory, summary = encode({"pixels": pixels[None]})
    log_nodes, maps = np.zeros((1, len(bundle.taxonomy.nodes)), np.float32), []
    for level in bundle.taxonomy.levels:
        inputs = {"features": features, "pooled": pooled, "hidden": hidden, "memory": memory, "log_nodes": log_nodes}
        hidden, memory, log_nodes, attention = step(inputs | vars(level))
        maps.append(attention[0])
    return features, log_nodes, np.stack(maps), summary[0]


def _decode(bundle: Bundle, run: Mapping[str, Runner], pixels: Pixels) -> Outputs:
    folds = [_diagnose(bundle, run[encoder], run[step], pixels) for encoder, step in bundle.networks]
    features, log_nodes, maps, summary = folds[0]
    if len(folds) > 1:
        log_nodes, maps = log_mean([fold[1] for fold in folds]), np.mean([fold[2] for fold in folds], axis=0)
    if not bundle.justifies:
        return Outputs.unjustified(summary, log_nodes[0], maps, bundle.taxonomy)
    pointing, findings, choices, gates, enabled, candidates = run["justify"](
        {"features": features, "log_nodes": log_nodes}
    )
    shapes = bundle.tensors["sentence_step"]
    words, lstm = np.zeros(shapes["words"]["shape"], np.int32), np.zeros(shapes["lstm"]["shape"], np.float32)
    for _ in range(len(words)):
        inputs = {"gates": gates, "enabled": enabled, "candidates": candidates, "words": words, "lstm": lstm}
        candidates, words, lstm = run["sentence_step"](inputs)
        if words.flat[0] == BOUNDARY:
            break
    sentence = [word for word in reversed(words.ravel().tolist()) if word != BOUNDARY]
    return Outputs(summary, log_nodes[0], maps, pointing[0], findings[0], choices[0].tolist(), sentence)
