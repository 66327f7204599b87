"""The way from pixels to probabilities, maps and words: one fixed list of calls on bound buffers."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.backends.protocol import ALIGNMENT, Backend, Bytes, Call, Slot
from xcad.bundle import JOINED, Bundle
from xcad.errors import BackendError
from xcad.lexicon import BOUNDARY
from xcad.preprocessing import Pixels
from xcad.taxonomy import Taxonomy
from xcad.views import VIEWS, log_mean, turn, upright

Floats = NDArray[np.float32]

_buffer_numbers = itertools.count()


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


class _Buffer:
    def __init__(self, bundle: Bundle) -> None:
        self.number, self.size = next(_buffer_numbers), 0
        self._bundle = bundle
        self._values: list[tuple[Slot, Any]] = []

    def place(self, graph: str, *names: str) -> dict[str, Slot]:
        slots = {}
        for name in names:
            tensor = self._bundle.tensors[graph][name]
            offset = self.size + -self.size % ALIGNMENT
            slots[name] = Slot(self.number, offset, np.dtype(tensor["dtype"]), tuple(tensor["shape"]))
            self.size = offset + slots[name].size
        return slots

    def hold(self, graph: str, **values: Any) -> dict[str, Slot]:
        slots = self.place(graph, *values)
        self._values += zip(slots.values(), values.values(), strict=True)
        return slots

    def content(self) -> Bytes:
        content = np.zeros(self.size, np.uint8)
        for slot, value in self._values:
            slot.view(content)[...] = value
        return content


def _as_next(state: dict[str, Slot]) -> dict[str, Slot]:
    return {f"next_{name}": slot for name, slot in state.items()}


class _Verdict(NamedTuple):
    """Where one diagnosis network leaves its outputs."""

    features: Slot
    summary: Slot
    log_nodes: Slot
    attention: list[Slot]


class Decoder:
    """Decodes one image at a time. State alternates between two places, so no output aliases an input.

    With several views or folds the list is cut in two, and their mean is taken on the host in between.
    """

    def __init__(self, bundle: Bundle, backend: Backend, views: int = 1, stepwise: bool = False) -> None:
        """All that follows the encoder is one call, where the bundle has that graph and `stepwise` is not asked for."""
        self._bundle, self._backend, self._views = bundle, backend, VIEWS[:views]
        buffers = [_Buffer(bundle) for _ in range(5)]
        self._image, self._constants, self._work, self._results, self._mean = buffers
        self.calls: list[Call] = []
        self._averaged = views * len(bundle.networks) > 1
        self.joined = JOINED in bundle.tensors and backend.info.precision == "int8" and not (stepwise or self._averaged)
        pixels = self._image.place("encoder", "pixels")
        cut = self._plan_joined(pixels) if self.joined else self._plan_steps(pixels)
        for buffer in buffers:
            if buffer.size:
                backend.allocate(buffer.number, buffer.size)
                backend.upload(buffer.number, buffer.content())
        self._run = backend.bind(self.calls[:cut])
        self._finish = backend.bind(self.calls[cut:]) if self.calls[cut:] else None

    def _plan_joined(self, pixels: dict[str, Slot]) -> int:
        """Returns the number of calls before the cut, as `_plan_steps` does."""
        encoded, state, summary = self._plan_encoder(pixels, "encoder")
        decided = self._results.place(JOINED, "log_nodes", "attention")
        self._justified = self._results.place(JOINED, "pointing", "findings", "choices")
        said = self._results.place(JOINED, "next_words", "next_lstm")
        start = self._constants.hold(JOINED, words=BOUNDARY, lstm=0)
        self.calls.append(Call(JOINED, encoded | state | start, decided | self._justified | said))
        self._verdicts = [_Verdict(encoded["features"], summary, decided["log_nodes"], [decided["attention"]])]
        self._words = [said["next_words"]]
        return 1

    def _plan_steps(self, pixels: dict[str, Slot]) -> int:
        self._verdicts = [self._plan_diagnosis(pixels, *graphs) for graphs in self._bundle.networks]
        diagnosing = len(self.calls)
        if self._bundle.justifies:
            features, _, log_nodes, _ = self._verdicts[0]
            mean = self._mean.place("justify", "log_nodes") if self._averaged else {"log_nodes": log_nodes}
            self._plan_justification({"features": features, **mean})
        return diagnosing if self._averaged else len(self.calls)

    def _plan_encoder(self, pixels: dict[str, Slot], encoder: str) -> tuple[dict[str, Slot], dict[str, Slot], Slot]:
        encoded = self._work.place(encoder, "features", "pooled")
        state = self._work.place(encoder, "hidden", "memory")
        summary = self._results.place(encoder, "summary")
        self.calls.append(Call(encoder, pixels, encoded | state | summary))
        return encoded, state, summary["summary"]

    def _plan_diagnosis(self, pixels: dict[str, Slot], encoder: str, graph: str) -> _Verdict:
        encoded, state, summary = self._plan_encoder(pixels, encoder)
        state |= self._constants.hold(graph, log_nodes=0)
        places = [self._work.place(graph, "hidden", "memory") | self._results.place(graph, "log_nodes") for _ in "AB"]
        maps = []
        for level, following in zip(self._bundle.taxonomy.levels, itertools.cycle(places)):
            tables = self._constants.hold(graph, nodes=level.nodes, parents=level.parents, legal=level.legal)
            attention = self._results.place(graph, "attention")
            self.calls.append(Call(graph, encoded | state | tables, _as_next(following) | attention))
            maps.append(attention["attention"])
            state = following
        return _Verdict(encoded["features"], summary, state["log_nodes"], maps)

    def _plan_justification(self, inputs: dict[str, Slot]) -> None:
        graph = "sentence_step"
        self._justified = self._results.place("justify", "pointing", "findings", "choices")
        context = self._work.place("justify", "gates", "enabled")
        state = self._work.place("justify", "candidates")
        self.calls.append(Call("justify", inputs, self._justified | context | state))
        state |= self._constants.hold(graph, words=BOUNDARY, lstm=0)
        # The LSTM's state is among the results so that a NaN in it is seen.
        even, odd = (self._work.place(graph, "candidates") | self._results.place(graph, "words", "lstm") for _ in "AB")

        def step(before: dict[str, Slot], after: dict[str, Slot]) -> Call:
            newest_word = replace(after["words"], shape=(1,))
            return Call(graph, context | before, _as_next(after), stop=newest_word)

        steps = itertools.chain([step(state, even)], itertools.cycle([step(even, odd), step(odd, even)]))
        self.calls += itertools.islice(steps, even["words"].shape[0])  # a row of words for each call
        self._words = [even["words"], odd["words"]]

    def __call__(self, pixels: Pixels, on_summary: Callable[[Floats], None] | None = None) -> Outputs:
        """If the calls are `joined`, `on_summary` gets the summary as soon as the encoder has made it."""
        if self._averaged:
            return self._average(pixels)
        self.upload(pixels)
        self._run()
        if self._finish is not None:
            if on_summary is not None:
                on_summary(self._verdicts[0].summary.view(self.download())[0])
            self._finish()
        return self.read()

    def _average(self, pixels: Pixels) -> Outputs:
        logs, maps = [], []
        for view in reversed(self._views):  # the upright one last: its features are the justifier's
            self.upload(turn(pixels, view))
            self._run()
            results = self.download()
            for verdict in self._verdicts:
                logs.append(verdict.log_nodes.view(results)[0])
                maps.append(upright(_attention(verdict, results), self._bundle.grid, view))
        with np.errstate(invalid="ignore"):
            log_nodes, attention = log_mean(logs), np.mean(maps, axis=0)
        _check_finite(np.append(log_nodes, attention))
        if self._finish is not None:
            self._backend.upload(self._mean.number, log_nodes.view(np.uint8))
            self._finish()
        return self._outputs(self.download(), log_nodes, attention)

    def upload(self, pixels: Pixels) -> None:
        self._backend.upload(self._image.number, pixels.reshape(-1))

    def download(self) -> Bytes:
        return self._backend.download(self._results.number)

    def read(self) -> Outputs:
        results, verdict = self.download(), self._verdicts[0]
        return self._outputs(results, verdict.log_nodes.view(results)[0], _attention(verdict, results))

    def _outputs(self, results: Bytes, log_nodes: Floats, attention: Floats) -> Outputs:
        _check_finite(results.view(np.float32))  # small integers are finite as floats too
        summary = self._verdicts[0].summary.view(results)[0]
        if not self._bundle.justifies:
            return Outputs.unjustified(summary, log_nodes, attention, self._bundle.taxonomy)
        newest_first: list[list[int]] = [slot.view(results).ravel().tolist() for slot in self._words]
        ended = next((words for words in newest_first if words[0] == BOUNDARY), [])
        pointing, findings, choices = (slot.view(results)[0] for slot in self._justified.values())
        words = [word for word in reversed(ended) if word != BOUNDARY]
        return Outputs(summary, log_nodes, attention, pointing, findings, choices.tolist(), words)


def _attention(verdict: _Verdict, results: Bytes) -> Floats:
    maps = [slot.view(results) for slot in verdict.attention]
    return maps[0] if len(maps) == 1 else np.concatenate(maps)


def _check_finite(values: Floats) -> None:
    if not cv2.checkRange(values)[0]:
        raise BackendError("the model gave a non-finite output for this image; try precision fp32", "non_finite")
