"""Where one image's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xcad.backends.protocol import Backend
from xcad.bundle import Bundle
from xcad.decoding import Decoder, Outputs
from xcad.images import read_pixels
from xcad.interpretation import interpret
from xcad.preprocessing import Pixels
from xcad.suitability import Frame, Suitability, look_at, objection

_REPEATS_PER_ROUND = 5


class Stages:
    """The steps of `Diagnoser.diagnose` in their order, with a pause for the clock after each graph's calls."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._bundle, self._backend, self._decoder = bundle, backend, Decoder(bundle, backend, stepwise=True)
        self._programs = {
            graph: backend.bind([call for call in self._decoder.calls if call.graph == graph])
            for graph in bundle.graphs
        }

    def encoder_alone(self, _: object) -> None:
        for encoder, _ in self._bundle.networks:
            self._run(encoder)

    def _run(self, graph: str) -> None:
        self._programs[graph]()
        self._decoder.download()  # waits for a GPU

    def measure(self, paths: Sequence[Path], rounds: int) -> dict[str, float]:
        """Each stage's median, in milliseconds."""
        bundle, spans, suitability = self._bundle, defaultdict(list), Suitability(self._bundle)

        def timed(stage: str, function: Callable[..., Any], *arguments: object) -> Any:
            started = time.perf_counter()
            value = function(*arguments)
            spans[stage].append(1000 * (time.perf_counter() - started))
            return value

        def prepare(pixels: Pixels) -> Pixels:
            prepared = bundle.preprocessing.apply(pixels)
            self._decoder.upload(prepared)
            return prepared

        def check(pixels: Pixels, prepared: Pixels, outputs: Outputs) -> None:
            objection(pixels, prepared)
            frame = Frame.of(pixels)
            suitability.judge(look_at(frame.thumbnail, prepared), outputs.summary, frame)
            suitability.doubt_attention(outputs.attention)

        for index in range(rounds * _REPEATS_PER_ROUND):
            pixels = timed("load", read_pixels, paths[index % len(paths)], None, bundle.preprocessing.decode_size)
            prepared = timed("preprocess", prepare, pixels)
            for graph in bundle.graphs:
                timed(graph, self._run, graph)
            # The mean of several folds is taken between the graphs, so only a whole run leaves a result to read.
            outputs = self._decoder.read() if len(bundle.networks) == 1 else self._decoder(prepared)
            timed("suitability", check, pixels, prepared, outputs)
            timed("result", interpret, bundle, outputs, self._backend.info)
        return {stage: float(np.median(values)) for stage, values in spans.items()}
