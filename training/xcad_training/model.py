"""Both networks as one model: the checkpoint's content, and the reference that exported graphs are held to."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from xcad.bundle import Bundle
from xcad.decoding import Floats, Outputs
from xcad.errors import DataError
from xcad.lexicon import BOUNDARY, Lexicon
from xcad.log import logger
from xcad.preprocessing import Pixels
from xcad.taxonomy import Taxonomy
from xcad_training.diagnosis import Diagnosis, DiagnosisNetwork
from xcad_training.grammar import Grammar
from xcad_training.justifier import GrammarMasks, Justifier
from xcad_training.recipe import Recipe, parse_recipe
from xcad_training.storage import load_state, save_state

CHECKPOINT = "checkpoint.safetensors"
UNFINISHED = "unfinished"  # an empty file beside it, from a run's start until its checkpoint is saved


@dataclass
class Lineage:
    """What a model learnt from, its parents' data included."""

    training_data: list[dict[str, Any]] = field(default_factory=list)
    split_sha256: dict[str, str] = field(default_factory=dict)
    parent: dict[str, str] | None = None


class Justification(NamedTuple):
    pointing: Tensor
    findings: Tensor
    choices: Tensor
    gates: Tensor
    enabled: Tensor
    candidates: Tensor


class Model(nn.Module):
    leaves: Tensor

    def __init__(self, recipe: Recipe, pretrained: bool = False) -> None:
        super().__init__()
        options = recipe.diagnosis.network
        self.recipe, self.side, self.lineage = recipe, recipe.size // options.stride, Lineage()
        self.taxonomy = Taxonomy([entry.model_dump() for entry in recipe.taxonomy])
        self.diagnosis, *others = (DiagnosisNetwork(options, self.taxonomy, pretrained) for _ in range(recipe.folds))
        self.other_folds = nn.ModuleList(others)
        self.justifies = recipe.lexicon is not None
        if recipe.lexicon is not None and recipe.justifier is not None:
            self.grammar = Grammar(Lexicon(recipe.lexicon.model_dump()), self.taxonomy)
            self.justifier = Justifier(recipe.justifier.network, options.depth, self.side, self.grammar)
            self.masks = GrammarMasks(self.grammar)
        self.register_buffer("leaves", torch.tensor(self.taxonomy.leaves, dtype=torch.int32), persistent=False)

    @property
    def networks(self) -> list[DiagnosisNetwork]:
        return [self.diagnosis, *cast(list[DiagnosisNetwork], self.other_folds)]

    def forward(self, pixels: Tensor) -> Diagnosis:
        """The folds' mean probabilities and maps, with the rest from the first."""
        folds: list[Diagnosis] = [network(pixels) for network in self.networks]
        if len(folds) == 1:
            return folds[0]
        log_nodes = torch.stack([fold.log_nodes for fold in folds]).logsumexp(0) - math.log(len(folds))
        return folds[0]._replace(log_nodes=log_nodes, attention=torch.stack([fold.attention for fold in folds]).mean(0))

    def justify(self, features: Tensor, log_nodes: Tensor) -> Justification:
        """Everything about one image that comes before the sentence's first word."""
        log_leaves = log_nodes.index_select(1, self.leaves)
        sight = self.justifier.look(features, log_leaves.exp())
        choices, findings = self.masks.decide(torch.cat([*sight.finding_logits, log_leaves], 1))
        facts = self.masks.facts(choices)
        gates = self.justifier.gates(sight.text_feature, facts)
        return Justification(sight.pointing, findings, choices, gates, *self.masks.start(facts))

    def speak(
        self, gates: Tensor, enabled: Tensor, candidates: Tensor, word: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The word after `word`, with the candidates and the LSTM state that follow it."""
        logits, state = self.justifier.step(gates, word, state)
        word, candidates = self.masks.choose(logits, enabled, candidates)
        return word, candidates, state

    @torch.inference_mode()
    def explain(self, pixels: Pixels, masks: bool = True) -> Outputs:
        """One preprocessed image, in eager PyTorch. Without `masks`, the LSTM may say anything."""
        device = self.leaves.device
        features, log_nodes, attention, _, summary = self(torch.tensor(pixels[None], device=device))
        seen, logs, maps = map(_first, (summary, log_nodes, attention))
        if not self.justifies:
            return Outputs.unjustified(seen, logs, maps, self.taxonomy)
        pointing, findings, choices, gates, enabled, candidates = self.justify(features, log_nodes)
        word = torch.full((1,), BOUNDARY, dtype=torch.int32, device=device)
        state, words = self.justifier.first_state(gates), []
        for _ in range(self.grammar.steps):
            if masks:
                word, candidates, state = self.speak(gates, enabled, candidates, word, state)
            else:
                logits, state = self.justifier.step(gates, word, state)
                word = logits.argmax(1)
            if (spoken := int(word)) == BOUNDARY:
                break
            words.append(spoken)
        return Outputs(seen, logs, maps, _first(pointing), _first(findings), choices[0].tolist(), words)

    def round_to_fp16(self) -> "Model":
        """Keep the precision that a bundle stores."""
        return self.half().float()

    def save(self, path: Path) -> None:
        recipe = self.recipe.model_dump(mode="json")
        save_state(path, {"recipe": recipe, "lineage": asdict(self.lineage), "weights": self.state_dict()})

    @classmethod
    def from_checkpoint(cls, path: Path) -> "Model":
        """`path` is a checkpoint, or the folder that xcad-train wrote it to."""
        path = path / CHECKPOINT if path.is_dir() else path
        if not path.exists() and path.with_name(UNFINISHED).exists():
            raise DataError(f"the run in {path.parent} is unfinished: run its xcad-train command again, to the end")
        state = load_state(path)
        if "recipe" not in state:
            raise DataError(f"{path} is an unfinished run's state: run xcad-train to its end, and use {CHECKPOINT}")
        if path.name == CHECKPOINT and path.with_name(UNFINISHED).exists():
            logger.warning("Warning: the last run in %s did not finish, so this is an earlier model.", path.parent)
        return cls._restore(parse_recipe(state["recipe"], str(path)), state["weights"], Lineage(**state["lineage"]))

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Model":
        weights: dict[str, Tensor] = {}
        for name in bundle.manifest["weights"]:
            weights |= safetensors.torch.load_file(bundle.file(name))
        recipe = parse_recipe(bundle.manifest["recipe"], str(bundle.folder))
        return cls._restore(recipe, weights, Lineage(**{key: bundle.manifest[key] for key in asdict(Lineage())}))

    @classmethod
    def _restore(cls, recipe: Recipe, weights: dict[str, Tensor], lineage: Lineage) -> "Model":
        model = cls(recipe)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise DataError(f"the weights don't fit their recipe: {' '.join(str(error).split())[:300]}") from error
        model.lineage = lineage
        return model.eval()


def fixed_sentence(model: Model, choices: Sequence[int]) -> list[int]:
    """The one sentence that `fixed_wording` teaches for those choices."""
    return model.grammar.compose(choices, np.random.default_rng([model.recipe.seed, *choices]))


def _first(batch: Tensor) -> Floats:
    return batch[0].float().cpu().numpy()
