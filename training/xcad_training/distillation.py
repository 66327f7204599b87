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

    malignant: Tensor

    def __init__(
        self,
        options: Distillation,
        teachers: Sequence[FineTuned | BundleTeacher],
        depth: int,
        malignant: Sequence[bool] = (),
    ) -> None:
        """`malignant` marks the leaves that make up the flag."""
        super().__init__()
        self._per_step = min(options.teachers_per_step or len(teachers), len(teachers))
        self.options, self.views = options, max(self._per_step, 2)
        self.register_buffer("malignant", torch.tensor(malignant, dtype=torch.bool), persistent=False)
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
        verdicts, unlikeness, judges = [], [], self._draw_judges()
        views = list(zip(shown.chunk(self.views), features.chunk(self.views), strict=True))
        for view, (pictures, cells) in enumerate(views[: len(judges)] if options.one_view_each else views):
            number = judges[view % len(judges)]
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
        # DDP refuses a weight that gets no gradient.
        resting = (head for number, head in enumerate(self.heads) if number not in judges)
        return loss + 0 * sum(weight.sum() for head in resting for weight in head.parameters())

    def _draw_judges(self) -> list[int]:
        count = len(self.teachers)
        return torch.randperm(count)[: self._per_step].tolist() if self._per_step < count else list(range(count))

    def _log_odds(self, log_leaves: Tensor) -> Tensor:
        """By masks, since picking columns would wait for a GPU to finish all that is queued."""
        malignant, benign = (log_leaves.where(mask, -torch.inf) for mask in (self.malignant, ~self.malignant))
        return malignant.logsumexp(1) - benign.logsumexp(1)


def _regions(count: int, side: int, device: torch.device) -> Tensor:
    """[count, side, side, 1]: random shapes of ones among zeros, with soft edges (after FMix, Harris et al. 2020)."""
    noise = torch.randn(count, 1, _REGIONS_ACROSS, _REGIONS_ACROSS, device=device)
    smooth: Tensor = functional.interpolate(noise, side, mode="bicubic")
    return (_EDGE_STEEPNESS * smooth).sigmoid().permute(0, 2, 3, 1)
