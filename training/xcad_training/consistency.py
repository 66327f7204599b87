"""Teaching a network that a flip or a turn changes nothing."""

import math

import torch
from torch import Tensor

_TEMPERATURE = 2.0  # so that pictures which the network is sure of still have something to teach


def in_views(pictures: Tensor, views: int) -> Tensor:
    """[B, side, side, 3] as it is, then in other views chosen at random, one batch after another."""
    others = (torch.randperm(7)[: views - 1] + 1).tolist()
    return torch.cat([(pictures.flip(2) if view >= 4 else pictures).rot90(view, (1, 2)) for view in (0, *others)])


def disagreement(log_leaves: Tensor, views: int) -> Tensor:
    """The Jensen-Shannon divergence between each picture's views, as in AugMix (Hendrycks et al. 2020)."""
    softened = (torch.unflatten(log_leaves, 0, (views, -1)) / _TEMPERATURE).log_softmax(-1)
    mean = softened.logsumexp(0) - math.log(views)
    return _TEMPERATURE**2 * (softened.exp() * (softened - mean)).sum(-1).mean()
