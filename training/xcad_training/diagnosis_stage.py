"""Training the diagnosis network."""

from typing import Any

import cv2
import numpy as np
import torch
from sklearn.metrics import recall_score, roc_auc_score
from torch import Tensor

from xcad.errors import DataError
from xcad_training.augmentation import augment
from xcad_training.diagnosis import DiagnosisNetwork
from xcad_training.images import Images
from xcad_training.losses import TaxonomyLoss, stray_attention
from xcad_training.recipe import Recipe
from xcad_training.stage import Batch, Stage


class DiagnosisTraining(Stage):
    def __init__(self, network: DiagnosisNetwork, recipe: Recipe, train: Images, val: Images, fingerprint: str) -> None:
        super().__init__(recipe.diagnosis, recipe.seed, fingerprint)
        self.network = network.to(memory_format=torch.channels_last)
        self.recipe, self.train_images, self.val_images = recipe, train, val
        counts = np.bincount(train.labels, minlength=len(network.taxonomy.leaves))
        if not counts.all():
            raise DataError(f"the training split has no image of {network.taxonomy.codes[counts.argmin()]}")
        shares = np.sqrt(counts) / np.sqrt(counts).sum()  # halfway between the real shares and equal ones
        self.chances = (shares / counts)[train.labels]
        self.criterion = TaxonomyLoss(network.taxonomy, torch.from_numpy(shares), recipe.diagnosis.hierarchical_weight)
        self.val_scores: list[Tensor] = []
        layers = dict(network.encoder.backbone.named_children())
        for name in recipe.diagnosis.frozen:
            if name not in layers:
                raise DataError(f"can't freeze {name!r}: the encoder's layers are {', '.join(layers)}")
            layers[name].requires_grad_(False).eval()

    def draw(self, random: np.random.Generator, progress: float) -> Batch:
        early = self.recipe.diagnosis.early_sizes
        size = min((size for size, end in early.items() if progress < end), default=self.recipe.size)
        chosen = random.choice(len(self.chances), self.schedule.batch, p=self.chances)
        images, options = self.train_images, self.recipe.diagnosis.augmentation
        layered = (cv2.merge([images.pixels[index], images.outlines[index]]) for index in chosen)
        pixels, outlines = zip(*(augment(np.asarray(image), size, options, random) for image in layered), strict=True)
        return tuple(map(torch.from_numpy, (np.stack(pixels), np.stack(outlines), images.labels[chosen])))

    def loss(self, batch: Batch) -> Tensor:
        pixels, outlines, labels = batch
        diagnosis = self.network(pixels)
        loss: Tensor = self.criterion(diagnosis.log_nodes, labels)
        return loss + self.recipe.diagnosis.outline_weight * stray_attention(diagnosis.attention, outlines)

    def val_dataloader(self) -> Any:
        return torch.utils.data.DataLoader(self.val_images.pixels, self.schedule.batch)  # type: ignore[arg-type]

    def validation_step(self, pixels: Tensor) -> None:
        self.val_scores.append(self.network(pixels).log_nodes[:, self.network.taxonomy.leaves].exp().cpu())

    def on_validation_epoch_end(self) -> None:
        scores, labels = torch.cat(self.val_scores).numpy(), self.val_images.labels
        self.val_scores.clear()
        present = np.unique(labels)
        accuracy = recall_score(labels, scores.argmax(1), labels=present, average="macro")
        auc = np.mean([roc_auc_score(labels == label, scores[:, label]) for label in present])
        self.log_dict({"val_balanced_accuracy": float(accuracy), "val_auc": float(auc)}, prog_bar=True)
