"""The way from pixels to probabilities, maps and words: one fixed list of calls on bound buffers."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.backends.protocol import Backend, Bytes
from xcad.bundle import JOINED, Bundle
from xcad.errors import BackendError
from xcad.lexicon import BOUNDARY
from xcad.planning import Plan, Verdict
from xcad.preprocessing import Pixels
from xcad.taxonomy import Taxonomy
from xcad.views import VIEWS, log_mean, turn, upright

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Outputs:
    """What the networks say of one image, whatever ran them."""

    summary: Floats  # [channels] for the suitability check
    log_nodes: Floats  # [nodes] the log of each node's own probability
    attention: Floats  # [levels, rows, cells]
    pointing: Floats  # [cells]
    findings: Floats  # [values] the probabilities of every attribute's values, in the lexicon's order
    choices: list[int]  # for each attribute, then for the diagnosis, the position of the value that the sentence states
    words: list[int]

    @classmethod
    def unjustified(cls, summary: Floats, log_nodes: Floats, attention: Floats, taxonomy: Taxonomy) -> "Outputs":
        """For a model that has no justifier."""
        nothing = np.empty(0, np.float32)
        return cls(summary, log_nodes, attention, nothing, nothing, [int(log_nodes[taxonomy.leaves].argmax())], [])


class Decoder:
    """Decodes one image at a time, with the bundle's joined graph where it can, unless `stepwise` is asked for."""

    def __init__(self, bundle: Bundle, backend: Backend, views: int = 1, stepwise: bool = False) -> None:
        self._bundle, self._backend, self._views = bundle, backend, VIEWS[:views]
        averaged = views * len(bundle.networks) > 1
        self.joined = JOINED in bundle.tensors and backend.info.precision == "int8" and not (stepwise or averaged)
        self._plan = plan = Plan(bundle, averaged, self.joined)
        self.calls = plan.calls
        for buffer in plan.buffers:
            if buffer.size:
                backend.allocate(buffer.number, buffer.size)
                backend.upload(buffer.number, buffer.content())
        self._run = backend.bind(plan.calls[: plan.cut])
        self._finish = backend.bind(plan.calls[plan.cut :]) if plan.calls[plan.cut :] else None

    def __call__(self, pixels: Pixels, on_summary: Callable[[Floats], None] | None = None) -> Outputs:
        """If the calls are `joined`, `on_summary` gets the summary as soon as the encoder has made it."""
        if self._plan.averaged:
            return self._average(pixels)
        self.upload(pixels)
        self._run()
        if self._finish is not None:
            if on_summary is not None:
                on_summary(self._plan.verdicts[0].summary.view(self.download())[0])
            self._finish()
        return self.read()

    def _average(self, pixels: Pixels) -> Outputs:
        logs, maps = [], []
        for view in reversed(self._views):  # the upright one last: its features are the justifier's
            self.upload(turn(pixels, view))
            self._run()
            results = self.download()
            for verdict in self._plan.verdicts:
                logs.append(verdict.log_nodes.view(results)[0])
                maps.append(upright(_attention(verdict, results), self._bundle.grid, view))
        with np.errstate(invalid="ignore"):
            log_nodes, attention = log_mean(logs), np.mean(maps, axis=0)
        _check_finite(np.append(log_nodes, attention))
        if self._finish is not None:
            self._backend.upload(self._plan.mean.number, log_nodes.view(np.uint8))
            self._finish()
        return self._outputs(self.download(), log_nodes, attention)

    def upload(self, pixels: Pixels) -> None:
        self._backend.upload(self._plan.image.number, pixels.reshape(-1))

    def download(self) -> Bytes:
        return self._backend.download(self._plan.results.number)

    def read(self) -> Outputs:
        results, verdict = self.download(), self._plan.verdicts[0]
        return self._outputs(results, verdict.log_nodes.view(results)[0], _attention(verdict, results))

    def _outputs(self, results: Bytes, log_nodes: Floats, attention: Floats) -> Outputs:
        _check_finite(results.view(np.float32))  # small integers are finite as floats too
        summary = self._plan.verdicts[0].summary.view(results)[0]
        if not self._bundle.justifies:
            return Outputs.unjustified(summary, log_nodes, attention, self._bundle.taxonomy)
        newest_first: list[list[int]] = [slot.view(results).ravel().tolist() for slot in self._plan.words]
        ended = next((words for words in newest_first if words[0] == BOUNDARY), [])
        pointing, findings, choices = (slot.view(results)[0] for slot in self._plan.justified.values())
        words = [word for word in reversed(ended) if word != BOUNDARY]
        return Outputs(summary, log_nodes, attention, pointing, findings, choices.tolist(), words)


def _attention(verdict: Verdict, results: Bytes) -> Floats:
    maps = [slot.view(results) for slot in verdict.attention]
    return maps[0] if len(maps) == 1 else np.concatenate(maps)


def _check_finite(values: Floats) -> None:
    if not cv2.checkRange(values)[0]:
        raise BackendError("the model gave a non-finite output for this image; try precision fp32", "non_finite")
