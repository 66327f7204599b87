"""Pictures as other cameras would take them: another tone curve or saturation, a veil of glare, a noisy sensor."""

import math

import torch
from torch import Tensor

from xcad_training.augmentation import LUMA

_GAMMAS, _SATURATIONS = (1 / 2.2, 2.2), (0.4, 1.8)
_MAX_VEIL, _VEIL_LEVELS = 0.55, (0.6, 1.0)
_MAX_NOISE = 10 / 255


def through_other_cameras(pictures: Tensor, share: float) -> Tensor:
    """[B, side, side, 3], from 0 to 255. That share of them is chosen, and half of those get each change."""

    def drawn(low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * torch.rand(len(pictures), 1, 1, 1, device=pictures.device)

    def sometimes(low: float, high: float) -> Tensor:
        return drawn(low, high) * (drawn() < 0.5)

    light = (pictures / 255).clamp(0, 1)
    light = light.lerp(drawn(*_VEIL_LEVELS), sometimes(0, _MAX_VEIL)) ** sometimes(*map(math.log, _GAMMAS)).exp()
    grey = sum(weight * channel for weight, channel in zip(LUMA.tolist(), light.chunk(3, -1), strict=True))
    light = grey + (light - grey) * sometimes(*map(math.log, _SATURATIONS)).exp()
    coloured = drawn()
    grain = coloured.sqrt() * torch.randn_like(light) + (1 - coloured).sqrt() * torch.randn_like(light[..., :1])
    taken = 255 * (light + sometimes(0, _MAX_NOISE) * grain).clamp(0, 1)
    return taken.where(drawn() < share, pictures)
