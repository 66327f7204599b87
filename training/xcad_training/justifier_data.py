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
from xcad_training.images import Images, load_for_augmenting
from xcad_training.model import Model, fixed_sentence
from xcad_training.recipe import Recipe
from xcad_training.samples import Sample
from xcad_training.stage import has_fast_bf16
from xcad_training.storage import load_state, save_state

SENTENCES_PER_IMAGE = 3
_BATCH = 16


@dataclass(frozen=True)
class Examples:
    features: Tensor  # [(1 + copies) N, L, D] fp16: the images as they are, then any augmented copies
    decisions: Tensor  # [(1 + copies) N, leaves] probabilities
    findings: Tensor  # [N, attributes] the labels, some UNKNOWN
    choices: Tensor  # [N, subjects] what the sentences state: those findings, any for the unknown, and the diagnosis
    sentences: Tensor  # [N, SENTENCES_PER_IMAGE, steps]


def make_examples(
    model: Model, labelled: dict[Sample, list[int]], cache: Path, fingerprint: str, copies: int = 0
) -> Examples:
    """`fingerprint` identifies the frozen network, whose outputs are kept in `cache` for a resumed run."""
    identity = [fingerprint, *(sample.name for sample in labelled)]
    state = load_state(cache) if cache.exists() else {}
    if state.get("identity") != identity or len(state["features"]) != (1 + copies) * len(labelled):
        state = {"identity": identity, **_cache(model, list(labelled), copies)}
        save_state(cache, state)
    random, findings = np.random.default_rng(model.recipe.seed), torch.tensor(list(labelled.values()))
    any_value = torch.from_numpy(random.integers(model.justifier.attribute_sizes, size=findings.shape))
    diagnoses = state["decisions"][: len(labelled)].argmax(1, keepdim=True)
    choices = torch.cat([findings.where(findings != UNKNOWN, any_value), diagnoses], 1)
    sentences = [[_compose(model, row, random) for _ in range(SENTENCES_PER_IMAGE)] for row in choices.tolist()]
    return Examples(state["features"], state["decisions"], findings, choices, torch.tensor(sentences))


def _compose(model: Model, choices: list[int], random: np.random.Generator) -> list[int]:
    recipe = model.recipe
    if recipe.justifier is not None and recipe.justifier.fixed_wording:
        return fixed_sentence(model, choices)
    return model.grammar.compose(choices, random)


def _cache(model: Model, samples: Sequence[Sample], copies: int) -> dict[str, Tensor]:
    count, done = (1 + copies) * len(samples), 0
    features = torch.empty(count, model.side**2, model.recipe.diagnosis.network.depth, dtype=torch.float16)
    decisions = torch.empty(count, len(model.taxonomy.leaves))
    images = load_for_augmenting(samples, model.taxonomy, model.recipe)
    for pixels in _with_copies(images, model.recipe, copies):
        for diagnosis in run_frozen(model, pixels, "Caching features"):
            rows = slice(done, done := done + len(diagnosis.features))
            features[rows], decisions[rows] = diagnosis.features, diagnosis.log_nodes[:, model.taxonomy.leaves].exp()
    return {"features": features, "decisions": decisions}


def _with_copies(images: Images, recipe: Recipe, copies: int) -> Iterator[Pixels]:
    yield images.pixels
    random = np.random.default_rng(recipe.seed)
    for _ in range(copies):
        yield np.stack([images.augmented(index, recipe.size, recipe, random)[0] for index in range(len(images.pixels))])


def run_frozen(network: Model | DiagnosisNetwork, pixels: Pixels, purpose: str) -> Iterator[Diagnosis]:
    """Batch after batch of features and probabilities, on the CPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.eval().to(device)
    for batch in tqdm(torch.split(torch.from_numpy(pixels), _BATCH), purpose, disable=None):
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=has_fast_bf16()):
            features, log_nodes, attention, *_ = network(batch.to(device))
        yield Diagnosis(features.cpu(), log_nodes.cpu(), attention.cpu(), [])
    network.cpu()
