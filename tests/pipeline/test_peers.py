"""The latency benchmark's peers. Nothing here depends on how long anything takes."""

import sys
from contextlib import ExitStack

import pytest

from xcad_benchmarks.latency import graph_peers, names, torch_peers
from xcad_benchmarks.latency.contenders import peer, plain_preprocess
from xcad_benchmarks.latency.lineup import assemble


def test_peers_give_our_answers_and_one_that_does_not_is_left_out(bundle, lesion_file, monkeypatch):
    def swapped_channels(bundle, threads):
        network = graph_peers.onnx_runtime(bundle, threads).network
        return peer(names.COMPILED, bundle, lambda pixels: network(pixels[..., ::-1].copy()))

    monkeypatch.setattr(torch_peers, "compiled", swapped_channels)
    with ExitStack() as stack:
        lineup = assemble(bundle, "cpu", 2, True, [lesion_file], stack)
    expected = [names.EAGER, names.PAPER, names.ONNX_RUNTIME, names.OPENVINO, names.OPENVINO_INT8]
    assert [contender.name for contender in lineup.peers][:5] == expected, lineup.skipped
    assert "answers differ" in lineup.skipped[names.COMPILED]
    assert len(lineup.peers[1].from_file(lesion_file).probabilities) == 7
    assert "openvino_telemetry" not in sys.modules


def test_the_peers_preprocessing_is_ours_within_a_grey_level(bundle, lesion):
    plain, ours = plain_preprocess(lesion, bundle.preprocessing), bundle.preprocessing.apply(lesion)
    assert abs(plain - ours.astype(int)).mean() == pytest.approx(0, abs=1)
