"""Rounding a layer's weights to few levels while keeping its output, after Frantar et al. 2022 (GPTQ).

Skin is bright and its texture faint. An edge filter whose weights are each rounded to the nearest level no longer sums
to zero, and answers to the brightness instead. Here the weights not yet rounded make up for each one's error.
"""

import torch
from torch import Tensor

# Without VNNI, x86 adds two uint8 × int8 products in 16 bits: 2 × 255 × 64 is the most that can't saturate.
MAX_LEVEL = 64

_DAMPING, _BLOCK = 0.01, 128


def round_weights(weights: Tensor, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For [filters, inputs] weights: the rounded ones, each filter's step, and what to add to its bias."""
    steps = weights.abs().amax(1).clamp_min(1e-6) / MAX_LEVEL
    levels = weights / steps[:, None]
    if patches.shape[1] != weights.shape[1]:  # a grouped convolution, whose filters see different inputs
        return levels.round() * steps[:, None], steps, torch.zeros_like(steps)
    mean = patches.mean(0)
    centred = patches - mean
    rounded = _round_in_turn(levels, centred.T @ centred) * steps[:, None]
    return rounded, steps, (weights - rounded) @ mean


def _round_in_turn(levels: Tensor, covariance: Tensor) -> Tensor:
    order = covariance.diagonal().argsort(descending=True)  # the busiest inputs first, while most can still make up
    covariance = covariance[order][:, order] / covariance.diagonal().mean().clamp_min(1e-12)
    covariance.diagonal().add_(_DAMPING)
    # With the covariance as R Rᵀ, R upper triangular, weight k makes up for R[i, k] / R[k, k] of each earlier weight
    # i's change. That is GPTQ without inverting R (LDLQ, Chee et al. 2023).
    upper = torch.linalg.cholesky(covariance.flip(0, 1)).flip(0, 1)
    shares = (upper / upper.diagonal()).T
    exact = levels.T[order]
    rounded, changes = torch.empty_like(exact), torch.empty_like(exact)
    for start in range(0, len(exact), _BLOCK):
        block = slice(start, start + _BLOCK)
        targets = exact[block] + shares[block, :start] @ changes[:start]
        for index, target in enumerate(targets, start):
            target += shares[index, start:index] @ changes[start:index]
            rounded[index] = target.round().clamp(-MAX_LEVEL, MAX_LEVEL)
            changes[index] = exact[index] - rounded[index]
    return rounded[order.argsort()].T
