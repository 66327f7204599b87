"""What the justifier learns from: the frozen network's view of each image, its findings, and sentences for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from xcad.preprocessing import Pixels
from xcad_training.diagnosis import Diagnosis, DiagnosisNetwork
from xcad_training.findings import UNKNOWN
from xcad_training.images import load_images
from xcad_training.model import Model
from xcad_training.samples import Sample
from xcad_training.stage import has_fast_bf16
from xcad_training.storage import load_state, save_state

SENTENCES_PER_IMAGE = 3
_BATCH = 16


@dataclass(frozen=True)
class Examples:
    features: Tensor  # [N, L, D] fp16
    decisions: Tensor  # [N, leaves] probabilities
    findings: Tensor  # [N, attributes] the labels, some UNKNOWN
    choices: Tensor  # [N, subjects] what the sentences state: those findings, any for the unknown, and the diagnosis
    sentences: Tensor  # [N, SENTENCES_PER_IMAGE, steps]


def make_examples(model: Model, labelled: dict[Sample, list[int]], cache: Path, fingerprint: str) -> Examples:
    """`fingerprint` identifies the frozen network, whose outputs are kept in `cache` for a resumed run."""
    identity = [fingerprint, *(sample.name for sample in labelled)]
    state = load_state(cache) if cache.exists() else {}
    if state.get("identity") != identity:
        state = {"identity": identity, **_cache(model, list(labelled))}
        save_state(cache, state)
    random, findings = np.random.default_rng(model.recipe.seed), torch.tensor(list(labelled.values()))
    any_value = torch.from_numpy(random.integers(model.justifier.attribute_sizes, size=findings.shape))
    choices = torch.cat([findings.where(findings != UNKNOWN, any_value), state["decisions"].argmax(1, keepdim=True)], 1)
    sentences = [[_compose(model, row, random) for _ in range(SENTENCES_PER_IMAGE)] for row in choices.tolist()]
    return Examples(state["features"], state["decisions"], findings, choices, torch.tensor(sentences))


def _compose(model: Model, choices: list[int], random: np.random.Generator) -> list[int]:
    recipe = model.recipe
    if recipe.justifier is not None and recipe.justifier.fixed_wording:
        return fixed_sentence(model, choices)
    return model.grammar.compose(choices, random)


def fixed_sentence(model: Model, choices: Sequence[int]) -> list[int]:
    """The one sentence that `fixed_wording` teaches for those choices."""
    return model.grammar.compose(choices, np.random.default_rng([model.recipe.seed, *choices]))


def _cache(model: Model, samples: Sequence[Sample]) -> dict[str, Tensor]:
    features = torch.empty(len(samples), model.side**2, model.recipe.diagnosis.network.depth, dtype=torch.float16)
    decisions = torch.empty(len(samples), len(model.taxonomy.leaves))
    pixels = load_images(samples, model.taxonomy, model.recipe.preprocessing).pixels
    for index, diagnosis in enumerate(run_frozen(model, pixels, "Caching features")):
        rows = slice(index * _BATCH, (index + 1) * _BATCH)
        features[rows], decisions[rows] = diagnosis.features, diagnosis.log_nodes[:, model.taxonomy.leaves].exp()
    return {"features": features, "decisions": decisions}


def run_frozen(network: Model | DiagnosisNetwork, pixels: Pixels, purpose: str) -> Iterator[Diagnosis]:
    """Batch after batch of features and probabilities, on the CPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.eval().to(device)
    for batch in tqdm(torch.split(torch.from_numpy(pixels), _BATCH), purpose, disable=None):
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=has_fast_bf16()):
            features, log_nodes, attention, *_ = network(batch.to(device))
        yield Diagnosis(features.cpu(), log_nodes.cpu(), attention.cpu(), [])
    network.cpu()
