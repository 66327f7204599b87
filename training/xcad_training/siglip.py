"""SigLIP's image tower (Zhai et al. 2023), as a teacher or under a probe. It is never exported."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from typing import Any

import torch
from torch import Tensor, nn

from xcad_training.diagnosis import PIXEL_SCALE, PIXEL_ZERO, scaled_to
from xcad_training.pretrained import load_whole

SIGLIP_TYPES = ("siglip", "siglip_vision_model")


@contextmanager
def ignoring_text_tower() -> Iterator[None]:
    """transformers would warn of its settings, and of each of its weights."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def load_siglip(model: str) -> Any:
    from transformers import SiglipVisionModel

    with ignoring_text_tower():
        loaded = load_whole(SiglipVisionModel, model)
    return getattr(loaded, "vision_model", loaded)  # transformers 4 wraps the tower


def is_siglip(backbone: Any) -> bool:
    return backbone.config.model_type in SIGLIP_TYPES


def _see(backbone: Any, pixels: Tensor, size: int, every_layer: bool = False) -> Any:
    """It learnt from levels between -1 and 1."""
    levels = scaled_to(pixels, size) / PIXEL_SCALE + PIXEL_ZERO
    inputs = (levels / 127.5 - 1).to(next(backbone.parameters()).dtype)
    return backbone(inputs, interpolate_pos_encoding=True, output_hidden_states=every_layer)


def siglip_features(backbone: Any, pixels: Tensor) -> Tensor:
    """The patches' means in the later two thirds of the layers, and the model's own summary."""
    seen, depth = _see(backbone, pixels, pixels.shape[1], every_layer=True), backbone.config.num_hidden_layers
    layers = [*seen.hidden_states[depth // 3 : -1 : max(depth // 6, 1)], seen.last_hidden_state]
    return torch.cat([*(tokens.mean(1) for tokens in layers), seen.pooler_output], 1)


class SiglipTeacher(nn.Module):
    """It answers as a `Teacher` does."""

    def __init__(self, backbone: Any, size: int, leaves: int) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.size, self.width = size, int(backbone.config.hidden_size)
        self.head = nn.Linear(2 * self.width, leaves)
        nn.init.zeros_(self.head.weight)  # a random head's first gradients would undo the pretraining

    def compile_layers(self) -> None:
        for layer in self.backbone.encoder.layers:
            layer.compile(dynamic=False)

    def layers(self) -> list[list[nn.Parameter]]:
        """From the last to the first."""
        last = nn.ModuleList([self.head, self.backbone.head, self.backbone.post_layernorm])
        layers = [last, *self.backbone.encoder.layers[::-1], self.backbone.embeddings]
        return [list(layer.parameters()) for layer in layers]

    def forward(self, pixels: Tensor, size: int | None = None) -> tuple[Tensor, Tensor]:
        size = size or self.size
        seen, side = _see(self.backbone, pixels, size), size // self.backbone.config.patch_size
        logits = self.head(torch.cat([seen.pooler_output, seen.last_hidden_state.mean(1)], -1))
        return logits.float(), seen.last_hidden_state.unflatten(1, (side, side)).permute(0, 3, 1, 2)
