"""Learning from teachers that see the very pictures that the student sees (Beyer et al. 2022)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad_training.bundle_teacher import BundleTeacher
from xcad_training.consistency import in_views
from xcad_training.recipe import Distillation
from xcad_training.teacher import FineTuned

_HEAD_WIDTH = 512
_REGIONS_ACROSS, _EDGE_STEEPNESS = 4, 8.0


class Distiller(nn.Module):
    """Each picture is shown in several views, which the teachers share out. Every view must give their mean verdict,
    so the student also learns that a flip or a turn changes nothing."""

    def __init__(
        self,
        options: Distillation,
        teachers: Sequence[FineTuned | BundleTeacher],
        depth: int,
        malignant: Sequence[bool] = (),
    ) -> None:
        """`malignant` marks the leaves that make up the flag."""
        super().__init__()
        self.options, self.views, self._malignant = options, max(len(teachers), 2), list(malignant)
        # A plain list, which keeps them out of the optimiser and the resume file.
        self.teachers = [teacher.eval().requires_grad_(False) for teacher in teachers]
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(depth, _HEAD_WIDTH), nn.GELU(), nn.Linear(_HEAD_WIDTH, teacher.width))
            for teacher in teachers
        )

    def show(self, pixels: Tensor) -> tuple[Tensor, int]:
        """All the views, one batch after another, and how many of the first pictures still fit their labels.

        The rest are blends of two, which the teachers can't know by heart.
        """
        pure = len(pixels) - int(self.options.blended * len(pixels))
        pictures = pixels.float()
        weights = torch.rand(len(pixels) - pure, 1, 1, 1, device=pixels.device) / 2
        if patched := int(self.options.patchwork * len(weights)):
            weights = weights.repeat(1, *pixels.shape[1:3], 1)
            weights[:patched] = _regions(patched, pixels.shape[1], pixels.device)
        pictures[pure:] = pictures[pure:].lerp(pictures.roll(1, 0)[pure:], weights)
        return in_views(pictures, self.views), pure

    def forward(self, shown: Tensor, features: Tensor, log_leaves: Tensor) -> Tensor:
        options, side = self.options, math.isqrt(features.shape[1])
        if next(self.teachers[0].parameters()).device != shown.device:
            self.teachers = [teacher.to(shown.device) for teacher in self.teachers]
        verdicts, unlikeness = [], []
        views = list(zip(shown.chunk(self.views), features.chunk(self.views), strict=True))
        for view, (pictures, cells) in enumerate(views[: len(self.teachers)] if options.one_view_each else views):
            number = view % len(self.teachers)
            with torch.no_grad(), torch.autocast(shown.device.type, enabled=False):
                logits, tokens = self.teachers[number](pictures)
                tokens = functional.interpolate(tokens, side, mode="bilinear").permute(0, 2, 3, 1).flatten(1, 2)
                distinctive = tokens - tokens.mean((0, 1))
            verdicts.append(logits)
            unlikeness.append(1 - functional.cosine_similarity(self.heads[number](cells), distinctive, -1).mean())
        target = (torch.stack(verdicts) / options.temperature).softmax(-1).mean(0).repeat(self.views, 1)
        divergence = functional.kl_div(
            (log_leaves / options.temperature).log_softmax(-1), target, reduction="batchmean"
        )
        # The temperature's square keeps the gradient's size (Hinton et al. 2015).
        loss = (
            options.weight * options.temperature**2 * divergence
            + options.feature_weight * torch.stack(unlikeness).mean()
        )
        if options.flag_weight:
            # On the log odds, so that the low scores around the flag's threshold count as much as any.
            wanted = self._log_odds(torch.stack(verdicts).log_softmax(-1).logsumexp(0)).repeat(self.views)
            loss = loss + options.flag_weight * functional.smooth_l1_loss(self._log_odds(log_leaves), wanted)
        return loss

    def _log_odds(self, log_leaves: Tensor) -> Tensor:
        benign = [not each for each in self._malignant]
        return log_leaves[:, self._malignant].logsumexp(1) - log_leaves[:, benign].logsumexp(1)


def _regions(count: int, side: int, device: torch.device) -> Tensor:
    """[count, side, side, 1]: random shapes of ones among zeros, with soft edges (after FMix, Harris et al. 2020)."""
    noise = torch.randn(count, 1, _REGIONS_ACROSS, _REGIONS_ACROSS, device=device)
    smooth: Tensor = functional.interpolate(noise, side, mode="bicubic")
    return (_EDGE_STEEPNESS * smooth).sigmoid().permute(0, 2, 3, 1)
