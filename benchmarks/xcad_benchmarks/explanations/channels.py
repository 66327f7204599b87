"""Pictures of the channels that each decision weights highest, as in figure 6 of Barata 2020."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from xcad.files import write_atomically
from xcad.phrases import MAP_LEGEND, visible
from xcad.picture import overlay
from xcad.preprocessing import Pixels
from xcad_benchmarks.metrics import Array
from xcad_training.images import leaf_labels
from xcad_training.model import Model
from xcad_training.samples import Sample

CHANNELS = 3


class Panel(NamedTuple):
    caption: str
    cells: Array


def write_channel_pictures(model: Model, samples: Sequence[Sample], out: Path) -> None:
    """One picture for each class, of its first image."""
    for label, index in zip(*np.unique(leaf_labels(samples, model.taxonomy), return_index=True), strict=True):
        sample, code = samples[index], model.taxonomy.codes[label]
        image = sample.pixels(model.recipe.preprocessing.decode_size)
        rows = top_channels(model, model.recipe.preprocessing.apply(image))
        title = f"{visible(sample.name)}, labelled {code}\n{MAP_LEGEND}"
        aspect = sample.aspect or image.shape[1] / image.shape[0]
        write_atomically(out / f"channels-{code}.png", _draw(title, image, aspect, rows))


@torch.no_grad()
def top_channels(model: Model, prepared: Pixels) -> list[list[Panel]]:
    """For each decision on the way to the first fold's diagnosis: its attention, then the channels with the most β."""
    taxonomy, diagnosis = model.taxonomy, model.diagnosis(torch.tensor(prepared[None]))
    channels = diagnosis.features[0].T.reshape(-1, model.side, model.side).numpy()
    rows = []
    for node in taxonomy.path(taxonomy.leaves[int(diagnosis.log_nodes[0, taxonomy.leaves].argmax())]):
        level, row = taxonomy.decided_at(node)
        decision = diagnosis.decisions[level]
        attention = decision.attention[0, row].reshape(model.side, model.side).numpy()
        weights, numbers = (each.tolist() for each in decision.channel_weights[0, row].sort(descending=True))
        best = zip(numbers[:CHANNELS], weights, strict=False)
        panels = [Panel(f"Channel {number}, β = {beta:.3f}", channels[number]) for number, beta in best]
        rows.append([Panel(f"Step {level + 1}: {taxonomy.nodes[node].name}", attention), *panels])
    return rows


def _draw(title: str, image: Pixels, aspect: float, rows: list[list[Panel]]) -> bytes:
    columns = 1 + len(rows[0])
    height = (2.8 / aspect + 0.3) * len(rows) + 0.8  # inches
    figure = Figure((2.8 * columns, height))
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.01, top=1 - 0.8 / height, wspace=0.03, hspace=0.14)
    for line, panels in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        # A channel may be zero everywhere, and is then drawn black.
        pictures = [overlay(image, cells) if cells.any() else np.zeros_like(image) for _, cells in panels]
        captions = ["Photograph", *(panel.caption for panel in panels)]
        for axes, caption, picture in zip(line, captions, [image, *pictures], strict=True):
            axes.imshow(picture, extent=(0, aspect, 0, 1))
            axes.set_title(caption, y=1, fontsize=8, parse_math=False)
            axes.set_axis_off()
    figure.suptitle(title, fontsize=10, parse_math=False)
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=100)
    return encoded.getvalue()
