"""A split's images, preprocessed and held in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.errors import DataError
from xcad.preprocessing import Pixels, Preprocessing, squash
from xcad.taxonomy import Taxonomy
from xcad_training.augmentation import augment
from xcad_training.samples import Sample, read_named
from xcad_training.tables import plain

if TYPE_CHECKING:  # xcad-bench imports this, and a plain install may have no pydantic
    from xcad_training.recipe import Recipe


@dataclass(frozen=True)
class Images:
    pixels: Pixels  # [N, size, size, 3]
    labels: NDArray[np.int64]  # positions among the taxonomy's leaves
    outlines: Pixels  # [N, size, size]
    sources: NDArray[np.int64]  # a number for each data set, or each collection in one
    unnormalised: Pixels | None = None  # what augmentation starts from, if not from `pixels`

    def augmented(self, index: int, size: int, recipe: "Recipe", random: np.random.Generator) -> tuple[Pixels, Pixels]:
        """One image and its outline, changed at random."""
        start = self.pixels if self.unnormalised is None else self.unnormalised
        options, layered = recipe.diagnosis.augmentation, cv2.merge([start[index], self.outlines[index]])
        picture, outline = augment(np.asarray(layered), size, options, random)
        return recipe.preprocessing.normalise(picture) if options.normalise_last else picture, outline


def leaf_labels(samples: Sequence[Sample], taxonomy: Taxonomy) -> NDArray[np.int64]:
    meanings: dict[str, list[str]] = {}
    for node in (taxonomy.nodes[leaf] for leaf in taxonomy.leaves):
        meanings.setdefault(plain(node.name), []).append(node.code)
    meanings |= {plain(code): [code] for code in taxonomy.codes}
    labels = []
    for sample in samples:
        if len(codes := meanings.get(plain(sample.label), [])) != 1:
            known = (
                f"which could be {' or '.join(codes)}" if codes else f"but the taxonomy has {', '.join(taxonomy.codes)}"
            )
            raise DataError(f"{sample.name} is labelled {sample.label}, {known}")
        labels.append(taxonomy.codes.index(codes[0]))
    return np.array(labels, np.int64)


def preprocessed(samples: Iterable[Sample], preprocessing: Preprocessing) -> Iterable[Pixels]:
    return (preprocessing.apply(sample.pixels(preprocessing.decode_size)) for sample in samples)


def load_outlines(samples: Sequence[Sample], size: int) -> Pixels:
    """[N, size, size], 255 inside the lesion. An image without an outline is inside everywhere."""
    outlines = np.full((len(samples), size, size), 255, np.uint8)
    for row, sample in zip(outlines, samples, strict=True):
        if sample.outline is not None:
            row[:] = squash(read_named(sample.outline), size)[..., 0]
    return outlines


def load_images(samples: Sequence[Sample], taxonomy: Taxonomy, preprocessing: Preprocessing) -> Images:
    labels = leaf_labels(samples, taxonomy)
    image = np.dtype((np.uint8, (preprocessing.size, preprocessing.size, 3)))
    pixels: Any = np.fromiter(preprocessed(samples, preprocessing), image, len(samples))
    _, sources = np.unique([f"{sample.data_set}/{sample.collection}" for sample in samples], return_inverse=True)
    return Images(pixels, labels, load_outlines(samples, preprocessing.size), sources.astype(np.int64))


def load_for_augmenting(samples: Sequence[Sample], taxonomy: Taxonomy, recipe: "Recipe") -> Images:
    if not recipe.diagnosis.augmentation.normalise_last:
        return load_images(samples, taxonomy, recipe.preprocessing)
    squashed = load_images(samples, taxonomy, Preprocessing(recipe.size, shades_of_gray=None))
    normalised = np.empty_like(squashed.pixels)
    for row, image in zip(normalised, squashed.pixels, strict=True):
        row[:] = recipe.preprocessing.normalise(image)
    return replace(squashed, pixels=normalised, unnormalised=squashed.pixels)
