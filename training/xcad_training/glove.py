"""Class embeddings from a GloVe file (Barata 2020, section 5.2)."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import nn

from xcad.errors import DataError
from xcad.log import logger
from xcad.taxonomy import Taxonomy


@torch.no_grad()
def embed_names(embedding: nn.Embedding, taxonomy: Taxonomy, path: Path) -> None:
    """Start each node's embedding as the mean of its name's words. Nodes with no word in the file stay random."""
    names = [re.findall(r"\w+", node.name.lower()) for node in taxonomy.nodes]
    vectors = _read(path, {word for name in names for word in name}, embedding.embedding_dim)
    if not vectors:
        raise DataError(f"{path} has none of the taxonomy's words: expected a word and its numbers on each line")
    for row, node, name in zip(embedding.weight, taxonomy.nodes, names, strict=True):
        if known := [vectors[word] for word in name if word in vectors]:
            row.copy_(torch.from_numpy(np.mean(known, axis=0)))
        elif name:
            logger.warning("Warning: %s has no word of %r, whose embedding starts random.", path.name, node.name)


def _read(path: Path, wanted: set[str], size: int) -> dict[str, list[float]]:
    vectors: dict[str, list[float]] = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(maxsplit=1) or [""]
                if word.lower() in wanted:
                    values = "".join(rest).split()
                    if len(values) > size and not re.match(r"[-+.]*\d", values[0]):  # a token of several words
                        continue
                    vector = [float(value) for value in values]
                    if len(vector) != size or not np.isfinite(vector).all():
                        raise DataError(
                            f"{path}, line {number}: expected an embedding of {size} numbers, all finite, got "
                            f"{len(vector)}. The size is diagnosis.network.embedding, or the parent's"
                        )
                    vectors.setdefault(word.lower(), vector)
    except ValueError as error:
        raise DataError(f"{path} is not a GloVe text file in UTF-8 ({error})") from error
    return vectors
