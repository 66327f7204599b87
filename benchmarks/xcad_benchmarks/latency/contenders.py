"""The things that do the whole job: xcad, and peers built around another runtime."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from xcad import Diagnoser, Result
from xcad.backends.selection import BackendChoice
from xcad.bundle import Bundle, Precision
from xcad.decoding import Outputs
from xcad.preprocessing import Pixels, Preprocessing, stretch_contrast
from xcad_benchmarks.latency import names


class Answer(NamedTuple):
    probabilities: list[float]
    sentence: str


@dataclass(frozen=True)
class Contender:
    name: str
    from_array: Callable[[Pixels], Answer]
    from_file: Callable[[Path], Answer]
    network: Callable[[Pixels], Outputs] | None = None  # a peer's part after preprocessing


def open_xcad(bundle: Bundle, backend: BackendChoice, precision: Precision, threads: int) -> Contender:
    diagnoser = Diagnoser(bundle.folder, backend, precision, threads=threads)

    def answer(result: Result) -> Answer:
        return Answer(list((result.probabilities or {}).values()), result.sentence or "")

    return Contender(
        names.xcad(backend, precision),
        lambda image: answer(diagnoser.diagnose(image, channels="rgb", force=True)),
        lambda path: answer(diagnoser.diagnose(path, force=True)),
    )


def peer(name: str, bundle: Bundle, network: Callable[[Pixels], Outputs], size: int | None = None) -> Contender:
    """The job around `network` as one would write it with Pillow, OpenCV and numpy: resize first, then normalise."""
    preprocessing = replace(bundle.preprocessing, size=size or bundle.preprocessing.size)

    def from_array(image: Pixels) -> Answer:
        outputs = network(plain_preprocess(image, preprocessing))
        sentence = bundle.write_sentence(tuple(bundle.vocabulary[word] for word in outputs.words))
        return Answer(np.exp(outputs.log_nodes[bundle.taxonomy.leaves]).tolist(), sentence)

    def from_file(path: Path) -> Answer:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return from_array(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))

    return Contender(name, from_array, from_file, network)


def plain_preprocess(image: Pixels, preprocessing: Preprocessing) -> Pixels:
    small = np.asarray(cv2.resize(image, (preprocessing.size,) * 2, interpolation=cv2.INTER_AREA), np.uint8)
    small = stretch_contrast(small) if preprocessing.stretch_contrast else small
    if (power := preprocessing.shades_of_gray) is None:
        return small
    values = small.astype(np.float32)
    illuminant = np.maximum(np.array(cv2.mean(cv2.pow(values, power))[:3]) ** (1 / power), 1)
    gains = (np.sqrt(np.mean(illuminant**2)) / illuminant).astype(np.float32)
    return np.asarray(np.rint(values * gains).clip(0, 255), np.uint8)
