"""A teacher that a CPU can afford: a small classifier on a frozen transformer, which looks at each image once."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from xcad.bundle import digest_of
from xcad.preprocessing import Pixels
from xcad_training.images import Images
from xcad_training.losses import drawn_shares, halfway_chances
from xcad_training.recipe import Probe
from xcad_training.siglip import is_siglip, siglip_features
from xcad_training.stage import has_fast_bf16
from xcad_training.storage import load_state, save_state
from xcad_training.teacher import load_transformer

_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FOLDS, _WIDTH, _BATCH, _LEARNING_RATE, _COMPONENTS = 4, 512, 128, 4e-4, 128


class Opinions(NamedTuple):
    """One row for each training image."""

    logits: Tensor
    components: Tensor  # the features' principal ones


def form_opinions(options: Probe, images: Images, lesions: Sequence[str], cache: Path, seed: int) -> Opinions:
    """Each image is judged by a classifier that never saw its lesion: one that had would only repeat the label."""
    weights = safetensors.torch.save(load_transformer(options.model).state_dict())  # a folder's can change
    identity = digest_of([hashlib.sha256(each).hexdigest() for each in (weights, images.pixels.data)])
    state = load_state(cache) if cache.exists() else {}
    if state.get("identity") != identity:
        state = {"identity": identity, "features": describe(options.model, images.pixels)}
        save_state(cache, state)
    features = state["features"].float()
    features = (features - features.mean(0)) / features.std(0).clamp_min(1e-6)

    torch.manual_seed(seed)
    labels, sources = torch.from_numpy(images.labels), torch.from_numpy(images.sources)
    chances = halfway_chances(labels)
    log_shares = drawn_shares(labels, chances, sources, apart=True).log().float()[sources]
    folds = torch.from_numpy(np.unique(lesions, return_inverse=True)[1] % _FOLDS)
    logits = torch.empty_like(log_shares)
    for fold in range(_FOLDS):
        classifier = _fit(features, labels, log_shares, chances * (folds != fold), options.steps)
        logits[folds == fold] = classifier(features[folds == fold]).detach()
    left, strengths, _ = torch.pca_lowrank(features, min(_COMPONENTS, *features.shape))
    return Opinions(logits, left * strengths.sqrt())  # half whitened, or the first few would be all that counts


@torch.inference_mode()
def describe(model: str, pixels: Pixels) -> Tensor:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if has_fast_bf16() else torch.float32
    backbone = load_transformer(model).eval().to(device, dtype)
    features_of = siglip_features if is_siglip(backbone) else _dinov2_features
    batches = tqdm(torch.split(torch.from_numpy(pixels), 8), "Describing images", disable=None)
    return torch.cat([features_of(backbone, batch.to(device)).half().cpu() for batch in batches])


def _dinov2_features(backbone: Any, pixels: Tensor) -> Tensor:
    """From layers of the later half: the class token, and the patches' means over the frame and over its middle."""
    depth, side = backbone.config.num_hidden_layers, pixels.shape[1] // backbone.config.patch_size
    middle, parts = slice(side // 4, side - side // 4), []
    mean, spread = torch.tensor([_IMAGENET_MEAN, _IMAGENET_SPREAD], device=pixels.device)
    scaled = ((pixels / 255 - mean) / spread).permute(0, 3, 1, 2).to(backbone.dtype)
    layers = backbone(scaled, output_hidden_states=True).hidden_states
    for tokens in map(backbone.layernorm, layers[depth // 2 :: max(depth // 6, 1)]):
        patches = tokens[:, 1:].unflatten(1, (side, side))
        parts += [tokens[:, 0], patches.mean((1, 2)), patches[:, middle, middle].mean((1, 2))]
    return torch.cat(parts, 1)


def _fit(features: Tensor, labels: Tensor, log_shares: Tensor, chances: Tensor, steps: int) -> nn.Module:
    hidden = nn.Dropout(), nn.Linear(features.shape[1], _WIDTH), nn.GELU()
    classifier = nn.Sequential(*hidden, nn.Dropout(), nn.Linear(_WIDTH, log_shares.shape[1]))
    optimiser = torch.optim.AdamW(classifier.parameters(), weight_decay=0.5, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=steps)
    for chosen in torch.multinomial(chances, steps * _BATCH, replacement=True).view(steps, _BATCH):
        optimiser.zero_grad()
        loss = functional.cross_entropy(classifier(features[chosen]) + log_shares[chosen], labels[chosen])
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    return classifier.eval()


class ProbeLoss(nn.Module):
    """Draws the student's scores to the probe's, and has its features predict the probe's."""

    logits: Tensor
    components: Tensor

    def __init__(self, options: Probe, opinions: Opinions, width: int) -> None:
        super().__init__()
        self.options = options
        for name, table in opinions._asdict().items():
            self.register_buffer(name, table, persistent=False)
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, self.components.shape[1])
        )

    def forward(self, log_leaves: Tensor, pooled: Tensor, chosen: Tensor) -> Tensor:
        """`chosen` holds each picture's position among the training images."""
        options = self.options
        own, wanted = ((logits / options.temperature).log_softmax(-1) for logits in (log_leaves, self.logits[chosen]))
        divergence = functional.kl_div(own, wanted, reduction="batchmean", log_target=True)
        unlikeness = 1 - functional.cosine_similarity(self.head(pooled), self.components[chosen]).mean()
        return options.weight * options.temperature**2 * divergence + options.feature_weight * unlikeness
