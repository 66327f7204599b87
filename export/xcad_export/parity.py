"""How far two ways of running a model differ."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from xcad.backends.onnx_runtime import CpuBackend
from xcad.backends.selection import default_threads
from xcad.bundle import Bundle, Precision
from xcad.decoding import Decoder, Outputs
from xcad.preprocessing import Pixels
from xcad.taxonomy import Taxonomy


@dataclass(frozen=True)
class Difference:
    probabilities: float  # the largest, over images, nodes and findings
    maps: float  # the largest, over images, maps and cells
    moved: float  # the share of the diagnoses' probability that went elsewhere, as a mean over images
    same_diagnosis: float
    same_sentence: float


def run_on_cpu(bundle: Bundle, precision: Precision, images: Iterable[Pixels]) -> list[Outputs]:
    threads = min(default_threads(), torch.get_num_threads())  # so that OMP_NUM_THREADS limits both runtimes
    with closing(CpuBackend(bundle, precision, threads)) as backend:
        return list(map(Decoder(bundle, backend), images))


def leaf_scores(outputs: Sequence[Outputs], taxonomy: Taxonomy) -> NDArray[np.float64]:
    scores = np.exp([output.log_nodes[taxonomy.leaves] for output in outputs], dtype=np.float64)
    return np.asarray(scores / scores.sum(axis=1, keepdims=True))


def compare(first: Sequence[Outputs], second: Sequence[Outputs], taxonomy: Taxonomy) -> Difference:
    pairs = list(zip(first, second, strict=True))

    def largest(differences: Iterable[NDArray[np.float32]]) -> float:
        return float(np.max([np.abs(difference).max(initial=0) for difference in differences]))

    scores = leaf_scores(first, taxonomy), leaf_scores(second, taxonomy)
    return Difference(
        probabilities=largest(
            np.append(np.exp(a.log_nodes) - np.exp(b.log_nodes), a.findings - b.findings) for a, b in pairs
        ),
        maps=largest(np.append(a.attention - b.attention, a.pointing - b.pointing) for a, b in pairs),
        moved=float(np.abs(scores[0] - scores[1]).sum(axis=1).mean() / 2),
        same_diagnosis=float(np.mean(scores[0].argmax(axis=1) == scores[1].argmax(axis=1))),
        same_sentence=float(np.mean([a.words == b.words for a, b in pairs])),
    )
