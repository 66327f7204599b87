"""Teaching a network that two views of a picture have one diagnosis."""

import math

import torch
from torch import Tensor

from xcad_training.stage import Batch

_TEMPERATURE = 2.0  # so that pictures which the network is sure of still have something to teach


def in_views(pictures: Tensor, views: int) -> Tensor:
    """[B, side, side, 3] as it is, then in other views chosen at random, one batch after another."""
    others = (torch.randperm(7)[: views - 1] + 1).tolist()
    return torch.cat([_turned(pictures, view) for view in (0, *others)])


def in_pairs(batch: Batch, redrawn: Batch, view: int) -> Batch:
    """The batch, then each image's second view: `redrawn` for the first few, and the others flipped or turned."""
    others = [part[len(redrawn[0]) :] for part in batch]
    others[:2] = (_turned(pictures, view) for pictures in others[:2])  # the pixels and their outlines
    return tuple(torch.cat(parts) for parts in zip(batch, redrawn, others, strict=True))


def _turned(pictures: Tensor, view: int) -> Tensor:
    return (pictures.flip(2) if view >= 4 else pictures).rot90(view, (1, 2))


def disagreement(log_leaves: Tensor, views: int) -> Tensor:
    """The Jensen-Shannon divergence between each picture's views, as in AugMix (Hendrycks et al. 2020)."""
    softened = (torch.unflatten(log_leaves, 0, (views, -1)) / _TEMPERATURE).log_softmax(-1)
    mean = softened.logsumexp(0) - math.log(views)
    return _TEMPERATURE**2 * (softened.exp() * (softened - mean)).sum(-1).mean()
