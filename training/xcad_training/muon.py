"""Muon (Jordan et al. 2024), scaled to share AdamW's learning rate and decay (Liu et al. 2025)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xcad_training.stage import has_fast_bf16

_MOMENTUM = 0.95
_ADAM_STEP = 0.2  # the root mean square of a typical AdamW step, in learning rates
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5  # they take singular values to between 0.7 and 1.2


class Muon(torch.optim.AdamW):
    """Muon for convolutions, which `torch.optim.Muon` refuses, and AdamW for all other weights."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim == 4 and weight.shape[1] > 3:  # not the stem, nor depthwise
                    self._move(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW passes over it
        super().step()
        return loss

    @torch.no_grad()
    def _move(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state |= {"step": torch.zeros(()), "exp_avg": torch.zeros_like(weight)}  # AdamW restores none without step
        ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
        size = rate * _ADAM_STEP * math.sqrt(max(ahead.shape))
        weight.mul_(1 - rate * decay).sub_(_orthogonalise(ahead).view(weight.shape), alpha=size)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near one: a Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T.contiguous()
    linear, cubic, quintic = _QUINTIC
    dtype = torch.bfloat16 if matrix.is_cuda or has_fast_bf16() else matrix.dtype
    matrix = (matrix / matrix.norm().clamp_min(1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
