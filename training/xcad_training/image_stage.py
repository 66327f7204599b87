"""What training on images shares: drawing augmented batches, and scoring the validation split."""

import os
from typing import Any

import numpy as np
import torch
from sklearn.metrics import recall_score, roc_auc_score
from torch import Tensor, nn

from xcad.errors import DataError
from xcad_training.images import Images
from xcad_training.muon import Muon
from xcad_training.recipe import ImageSchedule, Recipe
from xcad_training.stage import Batch, Stage

_MAX_DRAWING_PROCESSES = 12


def early_size(early_sizes: dict[int, float], progress: float) -> int | None:
    return min((size for size, end in early_sizes.items() if progress < end), default=None)


def freeze(backbone: nn.Module, names: list[str], role: str) -> None:
    layers = dict(backbone.named_modules(remove_duplicate=False))
    for name in names:
        if not name or name not in layers:
            known = ", ".join(dict(backbone.named_children()))
            nested = next((f", and those within them, such as {each}" for each in layers if each.endswith(".0")), "")
            raise DataError(f"can't freeze {name!r}: the {role}'s layers are {known}{nested}")
        layers[name].requires_grad_(False).eval()


class ImageStage(Stage):
    chances: Tensor  # with which each training image is drawn

    def __init__(self, schedule: ImageSchedule, recipe: Recipe, train: Images, val: Images, fingerprint: str) -> None:
        super().__init__(schedule, recipe.seed, fingerprint)
        if schedule.optimizer == "muon":
            self.optimizer_class = Muon
        self.compiles = schedule.compiled and torch.cuda.is_available()
        self.recipe, self.train_images, self.val_images = recipe, train, val
        self.val_scores: list[Tensor] = []

    def size_at(self, progress: float) -> int:
        return self.recipe.size

    def scores(self, pixels: Tensor) -> Tensor:
        """The leaves' probabilities."""
        raise NotImplementedError

    def drawing_processes(self) -> int:
        """A GPU would wait for the augmentation, and a CPU needs its cores for the network."""
        if self.device.type != "cuda" or not hasattr(os, "sched_getaffinity"):  # they get the images by a fork
            return 0
        return min(len(os.sched_getaffinity(0)) // self.trainer.num_devices - 1, _MAX_DRAWING_PROCESSES)

    def draw(self, random: np.random.Generator, progress: float) -> Batch:
        """Pixels, outlines, labels, sources, and the images' positions."""
        chosen = random.choice(len(self.chances), self.schedule.batch, p=self.chances.numpy())
        images, size = self.train_images, self.size_at(progress)
        pixels, outlines = zip(*(images.augmented(index, size, self.recipe, random) for index in chosen), strict=True)
        batch = np.stack(pixels), np.stack(outlines), images.labels[chosen], images.sources[chosen], chosen
        return tuple(map(torch.from_numpy, batch))

    def val_dataloader(self) -> Any:
        return torch.utils.data.DataLoader(self.val_images.pixels, self.schedule.batch)  # type: ignore[arg-type]

    def validation_step(self, pixels: Tensor) -> None:
        with torch.compiler.set_stance("force_eager"):  # too little work to compile again for
            self.val_scores.append(self.scores(pixels).cpu())

    def on_validation_epoch_end(self) -> None:
        scores, labels = torch.cat(self.val_scores).numpy(), self.val_images.labels
        self.val_scores.clear()
        if not np.isfinite(scores).all():
            raise DataError(f"the scores are not finite at step {self.global_step}: lower the recipe's learning_rate")
        present = np.unique(labels)
        accuracy = recall_score(labels, scores.argmax(1), labels=present, average="macro")
        auc = np.mean([roc_auc_score(labels == label, scores[:, label]) for label in present])
        self.log_dict(
            {"val_balanced_accuracy": float(accuracy), "val_auc": float(auc)}, prog_bar=True, rank_zero_only=True
        )
