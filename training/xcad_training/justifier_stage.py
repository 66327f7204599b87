"""Training the justifier on the frozen network's cached features. Equation numbers are Lee 2019's."""

import numpy as np
import torch
from sklearn.metrics import recall_score
from torch import Tensor
from torch.nn import functional

from xcad.lexicon import BOUNDARY
from xcad_training.findings import UNKNOWN
from xcad_training.justifier_data import SENTENCES_PER_IMAGE, Examples
from xcad_training.model import Model
from xcad_training.stage import Batch, Stage
from xcad_training.word_constraint import SentenceClassifier, findings_loss, pretrain


class JustifierTraining(Stage):
    log_priors: Tensor

    def __init__(self, model: Model, train: Examples, val: Examples, fingerprint: str) -> None:
        assert model.recipe.justifier is not None
        self.options = model.recipe.justifier
        super().__init__(self.options, model.recipe.seed, fingerprint)
        self.justifier, self.masks = model.justifier.train(), model.masks
        self.train_examples, self.val_examples = train, val
        self.attributes = list(model.grammar.values)[:-1]
        sizes = self.justifier.attribute_sizes
        torch.manual_seed(self.seed)
        self.reader = pretrain(
            SentenceClassifier(len(model.grammar.vocabulary), sizes),
            train.sentences.flatten(0, 1),
            train.choices[:, :-1].repeat_interleave(SENTENCES_PER_IMAGE, 0),
            self.options.classifier_steps,
        )
        # Half of each value's log share, in training only: rare values are found without being claimed all the time.
        known = (column[column != UNKNOWN] for column in train.findings.T)
        counts = torch.cat([column.bincount(minlength=size) for column, size in zip(known, sizes, strict=True)])
        self.register_buffer("log_priors", (counts + 1).log() / 2, persistent=False)
        self.val_choices: list[Tensor] = []

    def draw(self, random: np.random.Generator, progress: float) -> Batch:
        examples, side = self.train_examples, self.justifier.side
        chosen = torch.from_numpy(random.integers(len(examples.features), size=self.schedule.batch))
        phrasing = torch.from_numpy(random.integers(SENTENCES_PER_IMAGE, size=self.schedule.batch))
        # No finding depends on which way is up, so the grid of cells is flipped and turned.
        grid = np.arange(side**2).reshape(side, side)
        cells = np.rot90(grid.T if random.integers(2) else grid, int(random.integers(4))).flatten()
        features = examples.features[chosen[:, None], torch.from_numpy(cells)].float()
        images = chosen % len(examples.choices)  # a copy has its original's labels
        labels = examples.findings[images], examples.choices[images], examples.sentences[images, phrasing]
        return features, examples.decisions[chosen], *labels

    def loss(self, batch: Batch) -> Tensor:
        features, decisions, findings, choices, sentences = batch
        sight = self.justifier.look(features, decisions)
        priors = torch.split(self.log_priors, self.justifier.attribute_sizes)
        heads = findings_loss(
            [logits + prior for logits, prior in zip(sight.finding_logits, priors, strict=True)], findings
        )

        logits = self._teacher_forced(self.justifier.gates(sight.text_feature, self.masks.facts(choices)), sentences)
        counted = torch.arange(sentences.shape[1], device=self.device) <= (sentences != BOUNDARY).sum(1, keepdim=True)
        text = functional.cross_entropy(logits[counted], sentences[counted], reduction="sum") / len(sentences)  # eq. 11
        constraint = findings_loss(self.reader(logits.softmax(-1), sentences), choices[:, :-1])  # eq. 12–15
        lee = text + self.options.constraint_weight * constraint  # eq. 16
        return heads + lee / counted.sum(1).float().mean()  # for each word, or it would drown the heads

    def _teacher_forced(self, gates: Tensor, sentences: Tensor) -> Tensor:
        state, steps = self.justifier.first_state(gates), []
        for previous in functional.pad(sentences[:, :-1], (1, 0), value=BOUNDARY).T:
            logits, state = self.justifier.step(gates, previous, state)
            steps.append(logits)
        return torch.stack(steps, 1).float()

    def val_dataloader(self) -> torch.utils.data.DataLoader[tuple[Tensor, ...]]:
        pairs = torch.utils.data.TensorDataset(self.val_examples.features, self.val_examples.decisions)
        return torch.utils.data.DataLoader(pairs, self.schedule.batch)

    def validation_step(self, batch: Batch) -> None:
        features, decisions = batch
        logits = self.justifier.look(features.float(), decisions).finding_logits
        self.val_choices.append(torch.stack([scores.argmax(1) for scores in logits], 1).cpu())

    def on_validation_epoch_end(self) -> None:
        pairs = zip(self.attributes, self.val_examples.findings.T, torch.cat(self.val_choices).T, strict=True)
        for attribute, true, found in pairs:
            accuracy = recall_score(true, found, labels=true[true != UNKNOWN].unique(), average="macro")
            self.log(f"val_{attribute.replace(' ', '_')}", float(accuracy), prog_bar=True)
        self.val_choices.clear()
