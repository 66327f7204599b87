"""A teacher from timm: a convolutional network, fine-tuned as a flat classifier. It is never exported."""

from typing import Any

import timm
import torch
from timm.models import group_parameters
from torch import Tensor, nn

from xcad.errors import DataError
from xcad_training.diagnosis import scaled_to
from xcad_training.recipe import TeacherStage

TIMM_PREFIX = "timm/"


class TimmTeacher(nn.Module):
    """It answers as a `Teacher` does."""

    def __init__(self, options: TeacherStage, leaves: int) -> None:
        super().__init__()
        name = options.model.removeprefix(TIMM_PREFIX)
        try:
            backbone: Any = timm.create_model(name, True, drop_path_rate=options.drop_path)
        except Exception as error:  # timm raises nearly any type on a wrong name or a damaged folder
            raise DataError(f"can't load the teacher {options.model!r}: {' '.join(str(error).split())}") from error
        backbone.reset_classifier(leaves)  # only now: asked for another head, timm lets any missing weight pass
        self.backbone: Any = backbone.to(memory_format=torch.channels_last)
        self.size, self.width = options.size, int(backbone.num_features)
        self._check_grid(options.model)
        for parameter in backbone.get_classifier().parameters():
            nn.init.zeros_(parameter)  # a random head's first gradients would undo the pretraining

    @torch.no_grad()
    def _check_grid(self, model: str) -> None:
        """Now, since the student would find out only after the teacher's whole training."""
        try:
            cells = self.eval()(torch.zeros(1, self.size, self.size, 3))[1]
        except (AssertionError, RuntimeError) as error:
            raise DataError(f"the teacher {model!r} can't take the size {self.size}: {error}") from error
        if cells.ndim != 4 or cells.shape[1] != self.width:
            raise DataError(f"expected the teacher {model!r} to be convolutional, with a grid of features")

    def compile_layers(self) -> None:
        self.compile(dynamic=False)

    def layers(self) -> list[list[nn.Parameter]]:
        """From the last to the first."""
        groups = group_parameters(self.backbone, self.backbone.group_matcher(), return_values=True)
        return [groups[number] for number in sorted(groups, reverse=True)]

    def forward(self, pixels: Tensor, size: int | None = None) -> tuple[Tensor, Tensor]:
        cells = self.backbone.forward_features(scaled_to(pixels, size or self.size).to(next(self.parameters()).dtype))
        return self.backbone.forward_head(cells).float(), cells
