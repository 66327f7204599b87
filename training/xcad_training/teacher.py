"""Fine-tuning a teacher, such as DINOv2 (Oquab et al. 2023), as a flat classifier. It is never exported."""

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
from xcad_training.pretrained import load_whole
from xcad_training.recipe import Recipe, TeacherStage
from xcad_training.siglip import SIGLIP_TYPES, SiglipTeacher, ignoring_text_tower, is_siglip, load_siglip
from xcad_training.stage import Batch
from xcad_training.timm_teacher import TIMM_PREFIX, TimmTeacher


def load_transformer(model: str, drop_path: float = 0.0) -> Any:
    """A DINOv2, or a SigLIP, which has no stochastic depth."""
    with needs_extra("distil"):
        from transformers import AutoConfig, Dinov2Model
    try:
        with ignoring_text_tower():
            config = AutoConfig.from_pretrained(model, drop_path_rate=drop_path, trust_remote_code=False)
        if config.model_type in SIGLIP_TYPES:
            return load_siglip(model).float()
        if config.model_type == "dinov2":
            return load_whole(Dinov2Model, model, config=config).float()
    except Exception as error:  # transformers raises nearly any type on a damaged folder
        raise DataError(
            f"can't load the teacher {model!r} as a DINOv2 or a SigLIP (a timm model's name must begin with "
            f"{TIMM_PREFIX}, and can't be a probe): {' '.join(str(error).split())}"
        ) from error
    raise DataError(f"expected the teacher {model!r} to be a siglip or dinov2 model, got {config.model_type}")


load_dinov2 = load_transformer  # its released name


class Teacher(nn.Module):
    def __init__(self, options: TeacherStage, leaves: int, backbone: Any = None) -> None:
        super().__init__()
        self.backbone: Any = backbone or load_transformer(options.model, options.drop_path)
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


FineTuned = Teacher | SiglipTeacher | TimmTeacher


def _open_teacher(options: TeacherStage, leaves: int) -> FineTuned:
    if options.model.startswith(TIMM_PREFIX):
        return TimmTeacher(options, leaves)
    backbone = load_transformer(options.model, options.drop_path)
    if options.size < (patch := backbone.config.patch_size):
        raise DataError(f"the teacher {options.model!r} needs a size of at least {patch}, got {options.size}")
    return SiglipTeacher(backbone, options.size, leaves) if is_siglip(backbone) else Teacher(options, leaves, backbone)


class TeacherTraining(ImageStage):
    log_shares: Tensor

    def __init__(self, options: TeacherStage, recipe: Recipe, train: Images, val: Images, fingerprint: str) -> None:
        super().__init__(options, recipe, train, val, fingerprint)
        labels, sources = torch.from_numpy(train.labels), torch.from_numpy(train.sources)
        self.layer_decay, self.early_sizes = options.layer_decay, options.early_sizes
        self.teacher: FineTuned = _open_teacher(options, int(labels.max()) + 1).train()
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
