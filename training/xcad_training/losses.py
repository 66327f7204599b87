"""The diagnosis network's loss. Equation numbers are Barata 2020's."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.taxonomy import Taxonomy


class TaxonomyLoss(nn.Module):
    """Cross-entropy along the true path (eq. 8) plus the cosine distance between paths (eq. 10, 11).

    Classes are balanced by leaf, where eq. 9 balances siblings: the share in which each class is drawn is multiplied
    into the probabilities here, so the network itself learns to treat the classes as equally likely.
    """

    paths: Tensor
    log_shares: Tensor

    def __init__(self, taxonomy: Taxonomy, shares: Tensor, hierarchical_weight: float) -> None:
        super().__init__()
        self.leaves, self.hierarchical_weight = taxonomy.leaves, hierarchical_weight
        paths = torch.zeros(len(taxonomy.leaves), len(taxonomy.nodes))
        for row, leaf in enumerate(taxonomy.leaves):
            paths[row, taxonomy.path(leaf)] = 1
        self.register_buffer("paths", paths, persistent=False)
        self.register_buffer("log_shares", shares.log().float(), persistent=False)

    def forward(self, log_nodes: Tensor, labels: Tensor) -> Tensor:
        log_leaves = (log_nodes[:, self.leaves] + self.log_shares).log_softmax(-1)
        cross_entropy = functional.nll_loss(log_leaves, labels)  # eq. 8: a leaf's log is the sum over its steps
        distance = 1 - functional.cosine_similarity(log_leaves.exp() @ self.paths, self.paths[labels])  # eq. 11
        return cross_entropy + self.hierarchical_weight * distance.mean()  # eq. 10


def stray_attention(attention: Tensor, outlines: Tensor) -> Tensor:
    """Not in the paper: the mean share of the maps [B, levels, rows, L] on cells clear of the outlines [B, H, W]."""
    touched = functional.adaptive_avg_pool2d(outlines.float(), math.isqrt(attention.shape[-1])).flatten(1) > 0
    return (attention * ~touched[:, None, None]).sum(-1).mean()
