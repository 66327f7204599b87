"""Training the diagnosis network."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from xcad_training.bundle_teacher import BundleTeacher
from xcad_training.cameras import through_other_cameras
from xcad_training.consistency import disagreement, in_views
from xcad_training.diagnosis import Diagnosis, DiagnosisNetwork
from xcad_training.distillation import Distiller
from xcad_training.image_stage import ImageStage, early_size, freeze
from xcad_training.images import Images
from xcad_training.losses import balanced_loss, stray_attention
from xcad_training.probe import Opinions, ProbeLoss
from xcad_training.recipe import Recipe
from xcad_training.stage import Batch
from xcad_training.teacher import FineTuned
from xcad_training.word_constraint import findings_loss


class DiagnosisTraining(ImageStage):
    def __init__(
        self,
        network: DiagnosisNetwork,
        recipe: Recipe,
        train: Images,
        val: Images,
        fingerprint: str,
        findings: Tensor | None = None,
        teachers: Sequence[FineTuned | BundleTeacher] = (),
        opinions: Opinions | None = None,
    ) -> None:
        """`findings` holds each training image's, if the features are to learn them too."""
        super().__init__(recipe.diagnosis, recipe, train, val, fingerprint)
        self.network, options = network.to(memory_format=torch.channels_last), recipe.diagnosis
        self.diagnose: Callable[[Tensor], Any] = (
            torch.compile(network.forward, dynamic=False) if self.compiles else network.forward
        )
        labels, sources = torch.from_numpy(train.labels), torch.from_numpy(train.sources)
        self.criterion, self.chances = balanced_loss(network.taxonomy, labels, options, sources)
        self.findings = findings
        if findings is not None and recipe.lexicon is not None:
            self.finding_sizes = [len(values) for values in recipe.lexicon.attributes.values()]
            self.finding_heads = torch.nn.Linear(options.network.depth, sum(self.finding_sizes))
        taught, malignant = options.distillation, network.taxonomy.malignant.tolist()
        self.distiller = None if taught is None else Distiller(taught, teachers, options.network.depth, malignant)
        self.probe_loss = None
        if options.probe is not None and opinions is not None:
            self.probe_loss = ProbeLoss(options.probe, opinions, options.network.depth + network.encoder.summary_width)
        if options.noiseless:
            network.eval()
        freeze(network.encoder.backbone, options.frozen, "encoder")

    def size_at(self, progress: float) -> int:
        """Teachers always get the whole size, and the student a reduced copy."""
        return self._student_size_at(progress) if self.distiller is None else self.recipe.size

    def _student_size_at(self, progress: float) -> int:
        return early_size(self.recipe.diagnosis.early_sizes, progress) or self.recipe.size

    def _fit_encoder_to(self, size: int) -> None:
        """Early sizes are there to save time, so they go without dilation too."""
        self.network.encoder.dilate(self.recipe.diagnosis.network.dilated and size == self.recipe.size)

    def on_train_end(self) -> None:
        self._fit_encoder_to(self.recipe.size)

    def scores(self, pixels: Tensor) -> Tensor:
        self._fit_encoder_to(pixels.shape[1])
        log_nodes: Tensor = self.network(pixels).log_nodes
        return log_nodes[:, self.network.taxonomy.leaves].exp()

    def loss(self, batch: Batch) -> Tensor:
        pixels, options = batch[0], self.recipe.diagnosis
        if self.distiller is not None:
            shown, labelled = self.distiller.show(pixels)
            seen = _reduced(shown, self._student_size_at(self._progress(self.global_step)))
        else:
            shown, labelled = in_views(pixels, 2) if options.consistency_weight else pixels, len(pixels)
            seen = shown
        if options.other_cameras:
            seen = through_other_cameras(seen, options.other_cameras)
        self._fit_encoder_to(seen.shape[1])
        diagnosis = self.diagnose(seen)
        log_leaves = diagnosis.log_nodes[:, self.network.taxonomy.leaves]
        loss = self._loss_on_labels(diagnosis.first(labelled), *(each[:labelled] for each in batch[1:]))
        if self.distiller is not None:
            loss = loss + self.distiller(shown, diagnosis.features, log_leaves)
        if self.probe_loss is not None:
            pooled = torch.cat([diagnosis.features.mean(1), diagnosis.summary], 1)
            rows = torch.arange(len(shown), device=self.device) % len(pixels)
            pure = rows < labelled  # it has not seen the blends
            loss = loss + self.probe_loss(log_leaves[pure], pooled[pure], batch[4][rows[pure]])
        if options.consistency_weight:
            loss = loss + options.consistency_weight * disagreement(log_leaves, len(shown) // len(pixels))
        return loss

    def _loss_on_labels(
        self, diagnosis: Diagnosis, outlines: Tensor, labels: Tensor, sources: Tensor, chosen: Tensor
    ) -> Tensor:
        options = self.recipe.diagnosis
        loss: Tensor = options.label_weight * self.criterion(diagnosis, labels, sources)
        if self.findings is not None:
            attended = (diagnosis.attention[:, 0, :1] @ diagnosis.features)[:, 0]
            logits = list(self.finding_heads(attended).float().split(self.finding_sizes, -1))
            loss = loss + options.findings_weight * findings_loss(logits, self.findings[chosen.cpu()].to(self.device))
        return loss + options.outline_weight * stray_attention(diagnosis.attention, outlines)


def _reduced(pictures: Tensor, size: int) -> Tensor:
    if pictures.shape[1] == size:
        return pictures
    channels_first: Tensor = functional.interpolate(pictures.permute(0, 3, 1, 2), size, mode="bicubic", antialias=True)
    return channels_first.permute(0, 2, 3, 1).contiguous()
