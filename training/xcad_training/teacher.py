"""A teacher: DINOv2 (Oquab et al. 2023), fine-tuned as a flat classifier. It is never exported."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.errors import DataError
from xcad.extras import needs_extra
from xcad_training.diagnosis import scaled_to
from xcad_training.image_stage import ImageStage, early_size, freeze
from xcad_training.images import Images
from xcad_training.losses import drawn_shares, halfway_chances
from xcad_training.recipe import Recipe, TeacherStage
from xcad_training.stage import Batch
from xcad_training.timm_teacher import TIMM_PREFIX, TimmTeacher


def load_dinov2(model: str, drop_path: float = 0.0) -> Any:
    with needs_extra("distil"):
        from transformers import AutoConfig, Dinov2Model
    try:
        config = AutoConfig.from_pretrained(model, drop_path_rate=drop_path, trust_remote_code=False)
        if config.model_type != "dinov2":
            raise DataError(f"expected the teacher {model!r} to be a dinov2 model, got {config.model_type}")
        backbone: Any = Dinov2Model.from_pretrained(model, config=config, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise DataError(
            f"can't load the teacher {model!r} as a DINOv2 (a timm model's name must begin with {TIMM_PREFIX}, and "
            f"can't be a probe): {' '.join(str(error).split())}"
        ) from error
    return backbone.float()


class Teacher(nn.Module):
    def __init__(self, options: TeacherStage, leaves: int) -> None:
        super().__init__()
        self.backbone: Any = load_dinov2(options.model, options.drop_path)
        self.backbone.embeddings.mask_token.requires_grad_(False)  # unused, which DDP would refuse
        self.size, self.width = options.size, int(self.backbone.config.hidden_size)
        self.head = nn.Linear(2 * self.width, leaves)
        nn.init.zeros_(self.head.weight)  # a random head's first gradients would undo the pretraining

    def compile_layers(self) -> None:
        for layer in self.backbone.encoder.layer:  # all alike, so one compilation serves them
            layer.compile(dynamic=False)

    def layers(self) -> list[list[nn.Parameter]]:
        """From the last to the first."""
        last = nn.ModuleList([self.head, self.backbone.layernorm])
        layers = [last, *self.backbone.encoder.layer[::-1], self.backbone.embeddings]
        return [list(layer.parameters()) for layer in layers]

    def forward(self, pixels: Tensor, size: int | None = None) -> tuple[Tensor, Tensor]:
        """[B, H, W, 3] levels to the leaves' logits, and a grid of tokens [B, width, side, side]."""
        size = size or self.size
        tokens = self.backbone(scaled_to(pixels, size).to(self.head.weight.dtype)).last_hidden_state
        whole, patches, side = tokens[:, 0], tokens[:, 1:], size // self.backbone.config.patch_size
        logits = self.head(torch.cat([whole, patches.mean(1)], -1))
        return logits.float(), patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)


FineTuned = Teacher | TimmTeacher


class TeacherTraining(ImageStage):
    log_shares: Tensor

    def __init__(self, options: TeacherStage, recipe: Recipe, train: Images, val: Images, fingerprint: str) -> None:
        super().__init__(options, recipe, train, val, fingerprint)
        labels, sources = torch.from_numpy(train.labels), torch.from_numpy(train.sources)
        kind = TimmTeacher if options.model.startswith(TIMM_PREFIX) else Teacher
        self.layer_decay, self.early_sizes = options.layer_decay, options.early_sizes
        self.teacher: FineTuned = kind(options, int(labels.max()) + 1).train()
        freeze(self.teacher.backbone, options.frozen, "teacher")
        if not any(weight.requires_grad for weight in self.teacher.parameters()):
            raise DataError(f"every layer of the teacher {options.model!r} is frozen, so it can't learn the diagnoses")
        if self.compiles:
            self.teacher.compile_layers()
        self.chances = halfway_chances(labels)
        shares = drawn_shares(labels, self.chances, sources, recipe.diagnosis.balance == "sources")
        self.register_buffer("log_shares", shares.log().float(), persistent=False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each layer learns more slowly than the one after it."""
        return [
            {"params": learning, "lr": self.schedule.learning_rate * self.layer_decay**depth}
            for depth, layer in enumerate(self.teacher.layers())
            if (learning := [parameter for parameter in layer if parameter.requires_grad])
        ]

    def size_at(self, progress: float) -> int:
        return early_size(self.early_sizes, progress) or self.recipe.size

    def scores(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.teacher(pixels)[0]
        return logits.softmax(-1)

    def loss(self, batch: Batch) -> Tensor:
        pixels, _, labels, sources, _ = batch
        size = early_size(self.early_sizes, self._progress(self.global_step))
        return functional.cross_entropy(self.teacher(pixels, size)[0] + self.log_shares[sources], labels)
