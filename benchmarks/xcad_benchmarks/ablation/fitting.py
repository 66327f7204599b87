"""Training one variant's decoder on cached features."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from xcad.taxonomy import Taxonomy
from xcad_benchmarks.ablation.features import device, mixed_precision
from xcad_benchmarks.ablation.studies import Settings, Variant
from xcad_benchmarks.metrics import Array, balanced_accuracy
from xcad_training.diagnosis import DiagnosisNetwork, TaxonomyDecoder
from xcad_training.images import leaf_labels
from xcad_training.losses import balanced_loss
from xcad_training.recipe import DiagnosisNetworkOptions, DiagnosisStage
from xcad_training.recipe_files import load_taxonomy
from xcad_training.samples import Sample

_SCORING_BATCH = 128


def taxonomy_of(variant: Variant) -> Taxonomy:
    taxonomy = Taxonomy(load_taxonomy(variant.taxonomy))
    leaves = (taxonomy.nodes[leaf] for leaf in taxonomy.leaves)
    return Taxonomy([{"code": leaf.code, "name": leaf.name} for leaf in leaves]) if variant.flat else taxonomy


class Trial:
    def __init__(
        self, variant: Variant, settings: Settings, splits: Mapping[str, Sequence[Sample]], features: dict[str, Tensor]
    ) -> None:
        self._settings, self._features, taxonomy = settings, features, taxonomy_of(variant)
        self.labels = {split: leaf_labels(samples, taxonomy) for split, samples in splits.items()}
        self._options = DiagnosisNetworkOptions(
            encoder=settings.encoder,
            depth=features["train"].shape[-1],
            hidden=variant.hidden,
            embedding=variant.embedding,
            channel_reduction=variant.channel_reduction,
            inference=variant.inference,
            masked=False,
        )
        self._network = DiagnosisNetwork(self._options, taxonomy)  # its encoder is never run
        stage = DiagnosisStage(
            network=self._options, balance="siblings", hierarchical_weight=variant.hierarchical_weight
        )
        self._criterion, self._chances = balanced_loss(taxonomy, torch.from_numpy(self.labels["train"]), stage)

    def fit(self, seed: int) -> int:
        """Train a new decoder, keep it as it was at its best check on validation, and return that step."""
        settings, network, criterion = self._settings, self._network, self._criterion.to(device())
        torch.manual_seed(seed)
        batches = torch.multinomial(self._chances, settings.steps * settings.batch, replacement=True)
        network.decoder = TaxonomyDecoder(self._options, len(network.taxonomy.nodes))
        network.to(device())
        labels = torch.from_numpy(self.labels["train"]).to(device())
        optimizer = torch.optim.Adam(network.decoder.parameters(), settings.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.steps)
        checks = np.ceil(np.linspace(0, settings.steps, settings.checks + 1)[1:])
        best = -1.0, 0, network.decoder
        for step, chosen in enumerate(batches.view(settings.steps, -1), 1):
            network.decoder.train()
            optimizer.zero_grad()
            with mixed_precision():
                diagnosis = network.decide(self._features["train"][chosen])
            criterion(diagnosis, labels[chosen]).backward()
            optimizer.step()
            schedule.step()
            if step in checks:
                accuracy = balanced_accuracy(self.labels["val"], self.scores("val").argmax(axis=1))
                if accuracy > best[0]:
                    best = accuracy, step, copy.deepcopy(network.decoder)
        _, stop, network.decoder = best
        return stop

    @torch.no_grad()
    def scores(self, split: str) -> Array:
        network = self._network
        network.decoder.eval()
        parts = torch.split(self._features[split], _SCORING_BATCH)
        log_nodes = torch.cat([network.decide(part).log_nodes for part in parts])
        return log_nodes[:, network.taxonomy.leaves].exp().cpu().numpy()
