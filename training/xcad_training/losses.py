"""The diagnosis network's loss. Equation numbers are Barata 2020's."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.taxonomy import Taxonomy
from xcad_training.diagnosis import Diagnosis
from xcad_training.recipe import DiagnosisStage

_POOLED = 0.1  # of a source's shares, so that a class which it lacks is still something that its images are not


class TaxonomyLoss(nn.Module):
    """Cross-entropy along the true path (eq. 8) plus the cosine distance between paths (eq. 10, 11).

    Classes are balanced by leaf, where eq. 9 balances siblings: the share in which each class is drawn is multiplied
    into the probabilities here, so the network itself learns to treat the classes as equally likely.
    `shares` is [leaves], or [sources, leaves].
    """

    paths: Tensor
    log_shares: Tensor

    def __init__(self, taxonomy: Taxonomy, shares: Tensor, hierarchical_weight: float) -> None:
        super().__init__()
        self.leaves, self.hierarchical_weight = taxonomy.leaves, hierarchical_weight
        self.register_buffer("paths", _paths(taxonomy), persistent=False)
        self.register_buffer("log_shares", shares.reshape(-1, len(self.leaves)).log().float(), persistent=False)

    def forward(self, diagnosis: Diagnosis, labels: Tensor, sources: Tensor | int = 0) -> Tensor:
        own = diagnosis.log_nodes[:, self.leaves]
        log_leaves = (own + self.log_shares[sources]).log_softmax(-1)
        cross_entropy = functional.nll_loss(log_leaves, labels)  # eq. 8: a leaf's log is the sum over its steps
        cross_entropy = cross_entropy - own.logsumexp(-1).mean()  # what unmasked steps gave to impossible paths
        distance = 1 - functional.cosine_similarity(log_leaves.exp() @ self.paths, self.paths[labels])  # eq. 11
        return cross_entropy + self.hierarchical_weight * distance.mean()  # eq. 10


class SiblingLoss(nn.Module):
    """Eq. 8 to 11 as printed, for images drawn as often as they occur."""

    paths: Tensor
    targets: Tensor
    weights: Tensor

    def __init__(self, taxonomy: Taxonomy, counts: Tensor, hierarchical_weight: float) -> None:
        super().__init__()
        self.hierarchical_weight, paths = hierarchical_weight, _paths(taxonomy)
        legal = torch.cat([torch.from_numpy(level.legal) for level in taxonomy.levels])
        self.register_buffer("paths", paths, persistent=False)
        self.register_buffer("targets", paths[:, None] * legal, persistent=False)  # [leaves, steps, nodes]
        self.register_buffer("weights", counts.sum() / (counts.float() @ paths).clamp_min(1), persistent=False)  # eq. 9

    def forward(self, diagnosis: Diagnosis, labels: Tensor, sources: Tensor | int = 0) -> Tensor:
        steps = torch.cat([decision.log_conditional for decision in diagnosis.decisions], 1)
        targets, paths = self.targets[labels], self.paths[labels]
        weights = self.weights / ((paths * self.weights).sum() / paths.sum())  # a mean of one in each batch
        cross_entropy = -(targets * weights * steps).sum((1, 2)) / paths.sum(1)  # eq. 8
        estimated = (steps.exp() * targets.sum(-1, keepdim=True)).sum(1)
        distance = 1 - functional.cosine_similarity(estimated, paths)  # eq. 11
        return (cross_entropy + self.hierarchical_weight * distance).mean()  # eq. 10


def balanced_loss(
    taxonomy: Taxonomy, labels: Tensor, options: DiagnosisStage, sources: Tensor | None = None
) -> tuple[nn.Module, Tensor]:
    """The loss, and the chance with which each of those images must be drawn for it."""
    counts = labels.bincount(minlength=len(taxonomy.leaves)).double()
    if options.balance == "siblings":
        even = torch.full((len(labels),), 1 / len(labels), dtype=torch.float64)
        return SiblingLoss(taxonomy, counts.float(), options.hierarchical_weight), even
    chances, sources = halfway_chances(labels), torch.zeros_like(labels) if sources is None else sources
    shares = drawn_shares(labels, chances, sources, options.balance == "sources")
    shares = functional.pad(shares, (0, len(counts) - shares.shape[1]))
    return TaxonomyLoss(taxonomy, shares, options.hierarchical_weight), chances


def halfway_chances(labels: Tensor) -> Tensor:
    """Each image's chance, such that the classes are drawn halfway between their real shares and equal ones."""
    counts = labels.bincount().double()
    return (counts.sqrt() / counts.sqrt().sum() / counts)[labels]


def drawn_shares(labels: Tensor, chances: Tensor, sources: Tensor, apart: bool) -> Tensor:
    """[sources, leaves]: how often each class is drawn, overall or else from that source.

    Once a source's own shares are accounted for, recognising its camera no longer helps to guess the diagnosis.
    """
    drawn = chances.new_zeros(int(sources.max()) + 1, int(labels.max()) + 1)
    drawn.index_put_((sources, labels), chances, accumulate=True)
    overall = drawn.sum(0).expand_as(drawn)
    return (drawn / drawn.sum(1, keepdim=True)).lerp(overall, _POOLED) if apart else overall


def _paths(taxonomy: Taxonomy) -> Tensor:
    paths = torch.zeros(len(taxonomy.leaves), len(taxonomy.nodes))
    for row, leaf in enumerate(taxonomy.leaves):
        paths[row, taxonomy.path(leaf)] = 1
    return paths


def stray_attention(attention: Tensor, outlines: Tensor) -> Tensor:
    """Not in the paper: the mean share of the maps [B, levels, rows, L] on cells clear of the outlines [B, H, W]."""
    touched = functional.adaptive_avg_pool2d(outlines.float(), math.isqrt(attention.shape[-1])).flatten(1) > 0
    return (attention * ~touched[:, None, None]).sum(-1).mean()
