"""The diagnosis network of Barata, Celebi and Marques 2020. Equation numbers are that paper's."""

from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.errors import DataError
from xcad.taxonomy import Taxonomy
from xcad_training.layers import LstmCell, log_softmax, masked
from xcad_training.recipe import DiagnosisNetworkOptions

# ImageNet's mean and spread, one pair for all channels: the uint8 image is then already the INT8 encoder's input.
PIXEL_ZERO = 114
PIXEL_SCALE = 1 / 58


def scaled_to(pixels: Tensor, size: int) -> Tensor:
    """[B, H, W, 3] levels to a backbone's input, [B, 3, size, size]."""
    scaled = ((pixels.float() - PIXEL_ZERO) * PIXEL_SCALE).permute(0, 3, 1, 2)
    return scaled if scaled.shape[-1] == size else functional.interpolate(scaled, size, mode="bilinear")


class Encoder(nn.Module):
    """A timm backbone whose features at the cells' stride are joined by the context in those of the next stage."""

    def __init__(self, options: DiagnosisNetworkOptions, pretrained: bool) -> None:
        super().__init__()
        self._options, name, depth, self.inset = options, options.encoder, options.depth, options.inset
        extras: dict[str, Any] = {"drop_path_rate": options.drop_path} if options.drop_path else {}
        extras |= {"output_stride": options.stride} if options.dilated else {}
        stages, self.coarseness = (-2, -1) if options.stride == 16 else (-3, -2), 1 if options.dilated else 2
        wanted = [options.stride, self.coarseness * options.stride]
        try:
            backbone: Any = timm.create_model(name, pretrained, features_only=True, out_indices=stages, **extras)
        except Exception as error:  # timm raises nearly any type on a wrong name or a damaged download
            raise DataError(f"can't create the encoder {name!r} (expected a name such as resnet18): {error}") from error
        if (strides := backbone.feature_info.reduction()) != wanted:
            raise DataError(f"the encoder {name!r} has stages at strides {strides}, where {wanted} are needed")
        self.backbone: nn.Module = backbone
        self.summary_width: int = backbone.feature_info.channels()[0]
        self.fine, self.coarse = (
            nn.Sequential(nn.Conv2d(channels, depth, 1, bias=False), nn.BatchNorm2d(depth))
            for channels in backbone.feature_info.channels()
        )

    @torch.no_grad()
    def check_grid(self, size: int) -> None:
        """A backbone that doesn't pad its strides loses a row of cells to an inset."""
        options, was_training = self._options, self.training
        inputs = torch.zeros(1, 3, size - self.inset, size - self.inset)
        fine, coarse = (grid.shape[-1] for grid in self.backbone.eval()(inputs))
        self.train(was_training)
        if not fine == coarse * self.coarseness == size // options.stride:
            raise DataError(
                f"the encoder {options.encoder!r} gives too few cells with inset: {self.inset}. "
                "Leave that out, or choose an encoder that pads its strides, such as a ResNet"
            )

    def dilate(self, dilated: bool) -> None:
        """Strided, the last stage gives a quarter of the cells that it gives dilated, from the same weights."""
        if dilated == (self.coarseness == 1):
            return
        with torch.device("meta"):
            other = Encoder(self._options.model_copy(update={"dilated": dilated}), pretrained=False)
        for name, wanted in other.backbone.named_modules():
            own = self.backbone.get_submodule(name)
            if isinstance(own, nn.Conv2d) and isinstance(wanted, nn.Conv2d):
                own.stride, own.dilation, own.padding = wanted.stride, wanted.dilation, wanted.padding
            elif isinstance(own, nn.AvgPool2d):  # in the shortcuts of ResNet-D
                self.backbone.set_submodule(name, wanted)
        self.coarseness = other.coarseness

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [B, H, W, 3] to the descriptors x, [B, L, D], and a summary for the suitability check.

        The summary comes from the earlier stage, which still tells of much that the diagnosis has no use for.
        """
        scaled = (pixels.to(next(self.parameters()).dtype) - PIXEL_ZERO) * PIXEL_SCALE
        fine, coarse = self.backbone(scaled[:, self.inset :, self.inset :].permute(0, 3, 1, 2))
        context = self.coarse(coarse)
        if self.coarseness > 1:
            context = functional.interpolate(context, scale_factor=self.coarseness)
        joined: Tensor = self.fine(fine) + context
        return joined.relu().permute(0, 2, 3, 1).flatten(1, 2), fine.mean((2, 3))


class Decision(NamedTuple):
    log_conditional: Tensor  # [B, rows, nodes]
    attention: Tensor  # [B, rows, L]
    channel_weights: Tensor  # [B, rows, D]
    hidden: Tensor
    memory: Tensor


class TaxonomyDecoder(nn.Module):
    """Channel attention, spatial attention and the LSTM. A step decides several nodes of an image, one in each row."""

    def __init__(self, options: DiagnosisNetworkOptions, nodes: int) -> None:
        super().__init__()
        depth, hidden, reduced = options.depth, options.hidden, options.depth // options.channel_reduction
        self.first_hidden, self.first_memory = nn.Linear(depth, hidden), nn.Linear(depth, hidden)
        self.options = options
        if options.channel_reduction > 1:
            self.w_cax, self.w_cah = nn.Linear(depth, reduced), nn.Linear(hidden, reduced, bias=False)
            self.w_ca = nn.Linear(reduced, depth)
        self.w_sax, self.w_sah = nn.Linear(depth, options.attention, bias=False), nn.Linear(hidden, options.attention)
        self.w_sa = nn.Linear(options.attention, 1, bias=False)
        self.embedding = nn.Embedding(nodes, options.embedding)
        self.lstm = LstmCell(options.embedding + depth, hidden)
        if options.inference == "CI2":
            self.w_zh = nn.Linear(depth + hidden, options.embedding, bias=False)
        self.w_o = nn.Linear(options.embedding if options.inference == "CI2" else hidden, nodes)
        self.dropout = nn.Dropout(options.dropout)

    def start(self, features: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The term of eq. 5 that no step changes, then h0 and c0 (section 4.2)."""
        mean = features.mean(1, keepdim=True)
        attends = self.options.channel_reduction > 1  # or else ones, which can't be a constant: they leave the graph
        pooled = self.w_cax(mean + features.amax(1, keepdim=True)) if attends else mean.clamp(1, 1)
        hidden, memory = self.first_hidden(mean).tanh(), self.first_memory(mean).tanh()
        return pooled, hidden.expand(-1, rows, -1), memory.expand(-1, rows, -1)

    def channel_weights(self, pooled: Tensor, hidden: Tensor) -> Tensor:
        if self.options.channel_reduction == 1:
            return pooled.expand(*hidden.shape[:-1], -1)  # all ones
        beta: Tensor = self.w_ca((pooled + self.w_cah(hidden)).tanh()).sigmoid()  # eq. 5
        return beta

    def step(
        self, features: Tensor, pooled: Tensor, hidden: Tensor, memory: Tensor, nodes: Tensor, legal: Tensor
    ) -> Decision:
        evidence, *attended = self.attend(features, pooled, hidden, memory, nodes)
        if self.training and not self.options.masked:  # any label may be chosen, except in a padding row
            legal = torch.cat([legal[:, :1], (1 - legal[:, :1]).expand(-1, legal.shape[1] - 1)], 1)
        return Decision(log_softmax(masked(self.w_o(evidence), legal)), *attended)

    def attend(self, features: Tensor, pooled: Tensor, hidden: Tensor, memory: Tensor, nodes: Tensor) -> list[Tensor]:
        """What the output layer reads, then the rest of a `Decision`. One image needs no batch dimension."""
        beta = self.channel_weights(pooled, hidden)
        # β scales the weights and the weighted sum in place of every descriptor: the same values for less work.
        batch, scaled = hidden.shape[:-2], beta.unsqueeze(-2) * self.w_sax.weight
        projected = scaled.flatten(-3, -2) @ features.mT + self.w_sah(hidden).reshape(*batch, -1, 1)  # all rows at once
        scores = (self.w_sa.weight @ projected.tanh().reshape(*scaled.shape[:-1], -1)).squeeze(-2)
        alpha = scores.float().softmax(-1)  # eq. 7
        context = beta * (alpha.to(features.dtype) @ features)  # eq. 6
        previous = self.embedding(nodes).expand(*hidden.shape[:-1], -1)
        hidden, memory = self.lstm(torch.cat([previous, self.dropout(context)], -1), hidden, memory)  # eq. 2
        evidence = self.dropout(hidden)  # eq. 3
        if self.options.inference == "CI2":
            evidence = self.w_zh(torch.cat([self.dropout(context), evidence], -1))  # eq. 4
        return [evidence, alpha, beta, hidden, memory]


class Diagnosis(NamedTuple):
    features: Tensor  # [B, L, D]
    log_nodes: Tensor  # [B, nodes] each node's own log probability: the sum along its path
    attention: Tensor  # [B, levels, rows, L]
    decisions: list[Decision]  # one for each level
    summary: Tensor | None = None

    def first(self, count: int) -> "Diagnosis":
        """That of the batch's first images."""
        decisions = [Decision(*(part[:count] for part in decision)) for decision in self.decisions]
        return Diagnosis(self.features[:count], self.log_nodes[:count], self.attention[:count], decisions)


class DiagnosisNetwork(nn.Module):
    nodes: Tensor  # these three hold each Level's table of that name
    parents: Tensor
    legal: Tensor

    def __init__(self, options: DiagnosisNetworkOptions, taxonomy: Taxonomy, pretrained: bool = False) -> None:
        super().__init__()
        self.taxonomy = taxonomy
        self.encoder = Encoder(options, pretrained)
        self.decoder = TaxonomyDecoder(options, len(taxonomy.nodes))
        for name in ("nodes", "parents", "legal"):
            table = np.stack([getattr(level, name) for level in taxonomy.levels])
            self.register_buffer(name, torch.from_numpy(table), persistent=False)

    def forward(self, pixels: Tensor) -> Diagnosis:
        features, summary = self.encoder(pixels)
        return self.decide(features, summary)

    def decide(self, features: Tensor, summary: Tensor | None = None) -> Diagnosis:
        pooled, hidden, memory = self.decoder.start(features, self.taxonomy.rows)
        log_nodes = torch.zeros(len(features), len(self.taxonomy.nodes), device=features.device)
        decisions = []
        for nodes, parents, legal in zip(self.nodes, self.parents, self.legal, strict=True):
            decision = self.decoder.step(features, pooled, hidden[:, parents], memory[:, parents], nodes, legal)
            log_nodes = descend(log_nodes, decision.log_conditional, nodes, legal)
            hidden, memory = decision.hidden, decision.memory
            decisions.append(decision)
        attention = torch.stack([each.attention for each in decisions], 1)
        return Diagnosis(features, log_nodes, attention, decisions, summary)


def descend(log_nodes: Tensor, log_conditional: Tensor, nodes: Tensor, legal: Tensor) -> Tensor:
    """Fill in the children of `nodes`. Every other node, an early leaf too, keeps its value.

    A padding row expands the root and chooses the root with certainty, so it adds log 1 to log 1.
    """
    return log_nodes + ((log_nodes.index_select(1, nodes)[..., None] + log_conditional) * legal).sum(1)
