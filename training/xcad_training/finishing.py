"""What is done to a diagnosis network's weights after its last step, and before calibration."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from xcad.preprocessing import Pixels

_SETTLING_IMAGES, _BATCH = 2048, 32


@torch.no_grad()
def average_with(network: nn.Module, other: nn.Module, share: float) -> None:
    """Move the weights that share of the way to those of the network that it started as (Wortsman et al. 2022)."""
    for own, others in zip(network.state_dict().values(), other.state_dict().values(), strict=True):
        if own.is_floating_point():
            own.lerp_(others, share)


@torch.no_grad()
def settle_norms(encoder: nn.Module, pixels: Pixels, chances: Tensor, seed: int) -> None:
    """Measure the batch norms' statistics again, on plain images that are drawn as in training.

    Training leaves those of its last few batches, which were cropped, relit and blended as no user's image is.
    PyTorch's `update_bn` would also change frozen layers, and measure with stochastic depth on.
    """
    norms = [each for each in encoder.modules() if isinstance(each, nn.BatchNorm2d) and each.weight.requires_grad]
    momenta = [norm.momentum for norm in norms]
    encoder.eval()
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over the batches
    chosen = np.random.default_rng(seed).choice(len(pixels), min(_SETTLING_IMAGES, len(pixels)), p=chances.numpy())
    for batch in np.array_split(chosen, math.ceil(len(chosen) / _BATCH)):
        encoder(torch.from_numpy(pixels[batch]))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
