"""Who takes part: each usable backend of ours, and each peer that is installed and gives our answers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xcad import machine
from xcad.backends.selection import PRECISIONS, BackendChoice, Request, open_backend
from xcad.bundle import Bundle, Precision
from xcad.decoding import Decoder
from xcad.errors import BackendError
from xcad.log import logger
from xcad_benchmarks.latency import graph_peers, names
from xcad_benchmarks.latency.contenders import Contender, open_xcad, peer
from xcad_training.samples import read_named

# The share of the diagnoses' probability that may differ from ours in fp32. A peer's resize is not quite ours, and
# OpenVINO computes in bf16 where it can, even at its defaults.
_MAX_MOVED_BY_NETWORK = {names.OPENVINO: 0.05, names.OPENVINO_INT8: 0.1}
_MAX_MOVED_IN_FP32, _MAX_MOVED_BY_WHOLE_JOB = 0.01, 0.15


@dataclass
class Lineup:
    ours: dict[tuple[BackendChoice, Precision], Contender] = field(default_factory=dict)
    peers: list[Contender] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    moved: dict[str, float] = field(default_factory=dict)  # by each peer's whole job, against ours


def assemble(
    bundle: Bundle, backend: BackendChoice, threads: int, peers: bool, paths: Sequence[Path], stack: ExitStack
) -> Lineup:
    lineup = Lineup()
    for name in PRECISIONS if backend == "auto" else [backend]:
        for precision in PRECISIONS[name]:
            try:
                lineup.ours[name, precision] = open_xcad(bundle, name, precision, threads)
            except BackendError as error:
                lineup.skipped[names.xcad(name, precision)] = str(error)
    if not lineup.ours:
        raise BackendError(list(lineup.skipped.values())[-1])
    if peers:
        has_tensorrt = any(name == "tensorrt" for name, _ in lineup.ours)
        _add_peers(lineup, bundle, paths, _peer_makers(bundle, threads, has_tensorrt, stack))
    return lineup


def _add_peers(
    lineup: Lineup, bundle: Bundle, paths: Sequence[Path], makers: Iterator[tuple[str, Callable[[], Contender]]]
) -> None:
    key = max(lineup.ours, key=lambda key: (key[1] == "fp32", key[0] == "cpu"))
    expected = [lineup.ours[key].from_file(path).probabilities for path in paths]
    images = [bundle.preprocessing.apply(read_named(path, bundle.preprocessing.decode_size)) for path in paths]
    with closing(open_backend(bundle, Request(*key))) as backend:
        reference = list(map(Decoder(bundle, backend), images))

    def moved(scores: Sequence[Any]) -> float:
        return float(np.abs(np.subtract(scores, expected)).sum(axis=1).mean() / 2)

    for name, make in makers:
        logger.info("Preparing %s", name)
        try:
            contender = make()
            assert contender.network is not None
            if name != names.PAPER:
                outputs = list(map(contender.network, images))
                by_network = moved([np.exp(output.log_nodes[bundle.taxonomy.leaves]) for output in outputs])
                lineup.moved[name] = moved([contender.from_file(path).probabilities for path in paths])
                within = by_network <= _MAX_MOVED_BY_NETWORK.get(name, _MAX_MOVED_IN_FP32)
                same_words = by_network > 1e-4 or [o.words for o in outputs] == [o.words for o in reference]
                if not (within and same_words and lineup.moved[name] <= _MAX_MOVED_BY_WHOLE_JOB):
                    raise ValueError(
                        f"its answers differ from xcad's: {by_network:.1%} of the probability moved on the same "
                        f"pixels, {lineup.moved[name]:.1%} from the file{'' if same_words else ', another sentence'}"
                    )
        except ModuleNotFoundError as error:
            lineup.skipped[name] = f'{error.name} is not installed: pip install ".[all]"'
        except Exception as error:  # a peer may fail in any way, such as torch.compile without a compiler
            lineup.skipped[name] = " ".join(str(error).split())[:200]
        else:
            lineup.peers.append(contender)


def _peer_makers(
    bundle: Bundle, threads: int, has_tensorrt: bool, stack: ExitStack
) -> Iterator[tuple[str, Callable[[], Contender]]]:
    def in_torch(function: str, *arguments: object) -> Contender:
        from xcad_benchmarks.latency import torch_peers

        contender: Contender = getattr(torch_peers, function)(bundle, threads, *arguments)
        return contender

    def test_engines() -> Contender:
        from xcad_benchmarks.torch_engines import open_torch_engines

        backend = stack.enter_context(closing(open_torch_engines(bundle)))
        return peer(names.TEST_ENGINES, bundle, Decoder(bundle, backend))

    yield names.EAGER, partial(in_torch, "eager", "cpu")
    yield names.COMPILED, partial(in_torch, "compiled")
    yield names.PAPER, partial(in_torch, "paper_set_up")
    yield names.ONNX_RUNTIME, partial(graph_peers.onnx_runtime, bundle, threads)
    yield names.OPENVINO, partial(graph_peers.openvino, bundle, threads, "fp32")
    if "int8" in bundle.precisions:
        yield names.OPENVINO_INT8, partial(graph_peers.openvino, bundle, threads, "int8")
    if machine.nvidia_driver() is not None:
        yield names.EAGER_GPU, partial(in_torch, "eager", "cuda")
        if not has_tensorrt:
            yield names.TEST_ENGINES, test_engines
