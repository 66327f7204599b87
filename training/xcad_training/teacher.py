"""A teacher: DINOv2 (Oquab et al. 2023), fine-tuned as a flat classifier. It is never exported."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.errors import DataError
from xcad.extras import needs_extra
from xcad_training.diagnosis import PIXEL_SCALE, PIXEL_ZERO
from xcad_training.image_stage import ImageStage
from xcad_training.images import Images
from xcad_training.losses import drawn_shares, halfway_chances
from xcad_training.recipe import Recipe, TeacherStage
from xcad_training.stage import Batch


def load_dinov2(model: str, drop_path: float = 0.0) -> Any:
    with needs_extra("distil"):
        from transformers import AutoConfig, Dinov2Model
    try:
        config = AutoConfig.from_pretrained(model, drop_path_rate=drop_path, trust_remote_code=False)
        if config.model_type != "dinov2":
            raise DataError(f"expected the teacher {model!r} to be a dinov2 model, got {config.model_type}")
        backbone: Any = Dinov2Model.from_pretrained(model, config=config, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise DataError(f"can't load the teacher {model!r}: {' '.join(str(error).split())}") from error
    return backbone.float()


class Teacher(nn.Module):
    def __init__(self, options: TeacherStage, leaves: int) -> None:
        super().__init__()
        self.backbone: Any = load_dinov2(options.model, options.drop_path)
        self.backbone.embeddings.mask_token.requires_grad_(False)  # unused, which DDP would refuse
        self.size, self.width = options.size, int(self.backbone.config.hidden_size)
        self.head = nn.Linear(2 * self.width, leaves)
        nn.init.zeros_(self.head.weight)  # a random head's first gradients would undo the pretraining

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, H, W, 3] levels to the leaves' logits, and a grid of tokens [B, width, side, side]."""
        scaled = ((pixels.float() - PIXEL_ZERO) * PIXEL_SCALE).permute(0, 3, 1, 2)
        if scaled.shape[-1] != self.size:
            scaled = functional.interpolate(scaled, self.size, mode="bilinear")
        tokens = self.backbone(scaled.to(self.head.weight.dtype)).last_hidden_state
        whole, patches, side = tokens[:, 0], tokens[:, 1:], self.size // self.backbone.config.patch_size
        logits = self.head(torch.cat([whole, patches.mean(1)], -1))
        return logits.float(), patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)


class TeacherTraining(ImageStage):
    log_shares: Tensor

    def __init__(self, options: TeacherStage, recipe: Recipe, train: Images, val: Images, fingerprint: str) -> None:
        super().__init__(options, recipe, train, val, fingerprint)
        labels, sources = torch.from_numpy(train.labels), torch.from_numpy(train.sources)
        self.teacher, self.layer_decay = Teacher(options, int(labels.max()) + 1).train(), options.layer_decay
        if self.compiles:
            for layer in self.teacher.backbone.encoder.layer:  # all alike, so one compilation serves them
                layer.compile(dynamic=False)
        self.chances = halfway_chances(labels)
        shares = drawn_shares(labels, self.chances, sources, recipe.diagnosis.balance == "sources")
        self.register_buffer("log_shares", shares.log().float(), persistent=False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each layer learns more slowly than the one after it."""
        backbone = self.teacher.backbone
        layers = [
            nn.ModuleList([self.teacher.head, backbone.layernorm]),
            *backbone.encoder.layer[::-1],
            backbone.embeddings,
        ]
        return [
            {
                "params": [parameter for parameter in layer.parameters() if parameter.requires_grad],
                "lr": self.schedule.learning_rate * self.layer_decay**depth,
            }
            for depth, layer in enumerate(layers)
        ]

    def scores(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.teacher(pixels)[0]
        return logits.softmax(-1)

    def loss(self, batch: Batch) -> Tensor:
        pixels, _, labels, sources, _ = batch
        return functional.cross_entropy(self.teacher(pixels)[0] + self.log_shares[sources], labels)
