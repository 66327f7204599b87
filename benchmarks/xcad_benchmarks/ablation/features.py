"""A frozen encoder's last map of each image, made small enough to train on many times."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from xcad.preprocessing import Preprocessing
from xcad_benchmarks.ablation.studies import Settings
from xcad_benchmarks.answers import progress
from xcad_training.diagnosis import PIXEL_SCALE, PIXEL_ZERO, Encoder
from xcad_training.images import preprocessed
from xcad_training.recipe import DiagnosisNetworkOptions
from xcad_training.samples import Sample
from xcad_training.stage import has_fast_bf16

_BATCH = 16
_PROJECTION_CELLS = 20_000
_SHADES_OF_GRAY = 6


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def mixed_precision() -> torch.autocast:
    return torch.autocast(device(), torch.bfloat16, enabled=has_fast_bf16())


@torch.no_grad()
def frozen_features(splits: Mapping[str, Sequence[Sample]], settings: Settings) -> dict[str, Tensor]:
    """[N, L, D] for each split: the whitened principal components of the training images' cells."""
    torch.manual_seed(0)
    backbone = Encoder(DiagnosisNetworkOptions(encoder=settings.encoder), settings.pretrained).backbone
    backbone.eval().to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    preprocessing = Preprocessing(settings.size, _SHADES_OF_GRAY)

    def encode(samples: Sequence[Sample]) -> Tensor:
        pixels = torch.from_numpy(np.stack(list(preprocessed(samples, preprocessing)))).to(device())
        with mixed_precision():
            last: Tensor = backbone(((pixels.float() - PIXEL_ZERO) * PIXEL_SCALE).permute(0, 3, 1, 2))[-1]
        return last.permute(0, 2, 3, 1).flatten(1, 2).bfloat16()

    encoded = {
        split: torch.cat(
            [encode(samples[start : start + _BATCH]) for start in progress(range(0, len(samples), _BATCH), "Encoding")]
        )
        for split, samples in splits.items()
    }
    cells = encoded["train"].flatten(0, 1)
    mean, projection = fit_whitening(cells[torch.randperm(len(cells))[:_PROJECTION_CELLS]].float(), settings.depth)
    return {
        split: torch.cat([(part.float() - mean) @ projection for part in torch.split(features, _BATCH)])
        for split, features in encoded.items()
    }


def fit_whitening(cells: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    """The mean, and the matrix that takes the rest to at most `depth` uncorrelated components of variance one."""
    variances, directions = (each[..., -depth:] for each in torch.linalg.eigh(cells.T.cov()))
    return cells.mean(0), directions / variances.clamp_min(1e-6 * variances[-1]).sqrt()
