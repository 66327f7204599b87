"""What the justifier learns from: the frozen network's view of each image, its findings, and sentences for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from xcad_training.datasets import Sample
from xcad_training.images import preprocessed
from xcad_training.model import Model
from xcad_training.storage import load_state, save_state

SENTENCES_PER_IMAGE = 3
_BATCH = 16


@dataclass(frozen=True)
class Examples:
    features: Tensor  # [N, L, D] fp16
    decisions: Tensor  # [N, leaves] probabilities
    choices: Tensor  # [N, subjects] the measured findings, then the network's own diagnosis
    sentences: Tensor  # [N, SENTENCES_PER_IMAGE, steps]


def make_examples(model: Model, labelled: dict[Sample, list[int]], cache: Path, fingerprint: str) -> Examples:
    """`fingerprint` identifies the frozen network, whose outputs are kept in `cache` for a resumed run."""
    identity = [fingerprint, *(sample.name for sample in labelled)]
    state = load_state(cache) if cache.exists() else {}
    if state.get("identity") != identity:
        state = {"identity": identity, **_run_frozen(model, list(labelled))}
        save_state(cache, state)
    choices = torch.cat([torch.tensor(list(labelled.values())), state["decisions"].argmax(1, keepdim=True)], 1)
    random = np.random.default_rng(model.recipe.seed)
    sentences = [[model.grammar.compose(row, random) for _ in range(SENTENCES_PER_IMAGE)] for row in choices.tolist()]
    return Examples(state["features"], state["decisions"], choices, torch.tensor(sentences))


@torch.no_grad()
def _run_frozen(model: Model, samples: Sequence[Sample]) -> dict[str, Tensor]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = model.diagnosis.eval().to(device)
    features = torch.empty(len(samples), model.side**2, model.recipe.diagnosis.network.depth, dtype=torch.float16)
    decisions = torch.empty(len(samples), len(model.taxonomy.leaves))
    for start in tqdm(range(0, len(samples), _BATCH), "Caching features"):
        rows = slice(start, start + _BATCH)
        pixels = np.stack(list(preprocessed(samples[rows], model.recipe.preprocessing)))
        diagnosis = network(torch.from_numpy(pixels).to(device))
        features[rows], decisions[rows] = diagnosis.features, diagnosis.log_nodes[:, model.taxonomy.leaves].exp()
    network.cpu()
    return {"features": features, "decisions": decisions}
