"""The visual word constraint of Lee, Kim and Ro 2019: a sentence must let a frozen reader recover its findings."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.lexicon import BOUNDARY
from xcad_training.findings import UNKNOWN

_EMBEDDING, _FILTERS, _WIDTHS, _BATCH = 24, 24, (2, 3, 4), 64


class SentenceClassifier(nn.Module):
    """Kim 2014's convolutional classifier (eq. 12). It reads word distributions, so that a gradient can pass."""

    def __init__(self, vocabulary: int, attribute_sizes: list[int]) -> None:
        super().__init__()
        self.vocabulary, self.attribute_sizes = vocabulary, attribute_sizes
        self.embedding = nn.Linear(vocabulary, _EMBEDDING, bias=False)
        nn.init.normal_(self.embedding.weight)
        self.filters = nn.ModuleList(nn.Conv1d(_EMBEDDING, _FILTERS, width, padding=width - 1) for width in _WIDTHS)
        self.heads = nn.Linear(_FILTERS * len(_WIDTHS), sum(attribute_sizes))

    def forward(self, distributions: Tensor, sentences: Tensor) -> list[Tensor]:
        """Each attribute's logits, from [B, steps, vocabulary] distributions read as far as `sentences` go."""
        embedded = self.embedding(distributions * (sentences != BOUNDARY)[..., None]).transpose(1, 2)
        pooled = torch.cat([convolve(embedded).relu().amax(-1) for convolve in self.filters], -1)
        return list(self.heads(pooled).split(self.attribute_sizes, -1))

    def read(self, sentences: Tensor) -> list[Tensor]:
        return self.forward(functional.one_hot(sentences, self.vocabulary).float(), sentences)


def findings_loss(logits: list[Tensor], findings: Tensor) -> Tensor:
    """Eq. 13–15: the sum of each attribute's cross-entropy, over the images for which it is known."""
    pairs = zip(logits, findings.T, strict=True)
    sums = torch.stack([functional.cross_entropy(*pair, ignore_index=UNKNOWN, reduction="sum") for pair in pairs])
    return (sums / (findings != UNKNOWN).sum(0).clamp_min(1)).sum()


def pretrain(classifier: SentenceClassifier, sentences: Tensor, findings: Tensor, steps: int) -> SentenceClassifier:
    """Fit it to the training sentences, then freeze it. It takes seconds, so it is never resumed."""
    optimizer = torch.optim.Adam(classifier.parameters(), 3e-3)
    for _ in range(steps):
        chosen = torch.randint(len(sentences), (_BATCH,))
        optimizer.zero_grad()
        torch.autograd.backward(findings_loss(classifier.read(sentences[chosen]), findings[chosen]))
        optimizer.step()
    return classifier.requires_grad_(False)
