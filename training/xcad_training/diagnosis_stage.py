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
from xcad_training.losses import balanced_loss, stray_attention
from xcad_training.recipe import Recipe
from xcad_training.stage import Batch, Stage
from xcad_training.word_constraint import findings_loss


class DiagnosisTraining(Stage):
    def __init__(
        self,
        network: DiagnosisNetwork,
        recipe: Recipe,
        train: Images,
        val: Images,
        fingerprint: str,
        findings: Tensor | None = None,
    ) -> None:
        """`findings` holds each training image's, if the features are to learn them too."""
        super().__init__(recipe.diagnosis, recipe.seed, fingerprint)
        self.network = network.to(memory_format=torch.channels_last)
        self.recipe, self.train_images, self.val_images = recipe, train, val
        self.criterion, chances = balanced_loss(network.taxonomy, torch.from_numpy(train.labels), recipe.diagnosis)
        self.chances, self.findings = chances.numpy(), findings
        if findings is not None and recipe.lexicon is not None:
            self.finding_sizes = [len(values) for values in recipe.lexicon.attributes.values()]
            self.finding_heads = torch.nn.Linear(recipe.diagnosis.network.depth, sum(self.finding_sizes))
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
        return tuple(map(torch.from_numpy, (np.stack(pixels), np.stack(outlines), images.labels[chosen], chosen)))

    def loss(self, batch: Batch) -> Tensor:
        pixels, outlines, labels, chosen = batch
        diagnosis = self.network(pixels)
        loss: Tensor = self.criterion(diagnosis, labels)
        if self.findings is not None:
            attended = (diagnosis.attention[:, 0, :1] @ diagnosis.features)[:, 0]
            logits = list(self.finding_heads(attended).float().split(self.finding_sizes, -1))
            findings = self.findings[chosen.cpu()].to(self.device)
            loss = loss + self.recipe.diagnosis.findings_weight * findings_loss(logits, findings)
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
        self.log_dict(
            {"val_balanced_accuracy": float(accuracy), "val_auc": float(auc)}, prog_bar=True, rank_zero_only=True
        )
