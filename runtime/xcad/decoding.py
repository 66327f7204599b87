"""The way from pixels to probabilities, maps and words: one fixed list of calls on bound buffers."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xcad.backends.protocol import ALIGNMENT, Backend, Bytes, Call, Slot
from xcad.bundle import Bundle
from xcad.errors import BackendError
from xcad.lexicon import BOUNDARY
from xcad.preprocessing import Pixels

_buffer_numbers = itertools.count()


@dataclass(frozen=True)
class Outputs:
    """What the networks say of one image, whatever ran them."""

    log_nodes: NDArray[np.float32]  # [nodes] the log of each node's own probability
    attention: NDArray[np.float32]  # [levels, rows, cells]
    pointing: NDArray[np.float32]  # [cells]
    findings: NDArray[np.float32]  # [values] the probabilities of every attribute's values, in the lexicon's order
    choices: list[int]  # for each attribute, then for the diagnosis, the position of the value that the sentence states
    words: list[int]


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


class Decoder:
    """Decodes one image at a time. State alternates between two places, so no output aliases an input."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._bundle, self._backend = bundle, backend
        buffers = self._image, self._constants, self._work, self._results = [_Buffer(bundle) for _ in range(4)]
        self.calls: list[Call] = []
        features = self._plan_diagnosis()
        self._plan_justification(features)
        for buffer in buffers:
            backend.allocate(buffer.number, buffer.size)
            backend.upload(buffer.number, buffer.content())
        self._run = backend.bind(self.calls)

    def _plan_diagnosis(self) -> Slot:
        graph = "taxonomy_step"
        encoded = self._work.place("encoder", "features", "pooled")
        state = self._work.place("encoder", "hidden", "memory")
        self.calls.append(Call("encoder", self._image.place("encoder", "pixels"), encoded | state))
        state |= self._constants.hold(graph, log_nodes=0)
        places = [self._work.place(graph, "hidden", "memory") | self._results.place(graph, "log_nodes") for _ in "AB"]
        self._attention = []
        for level, following in zip(self._bundle.taxonomy.levels, itertools.cycle(places)):
            tables = self._constants.hold(graph, nodes=level.nodes, parents=level.parents, legal=level.legal)
            attention = self._results.place(graph, "attention")
            self.calls.append(Call(graph, encoded | state | tables, _as_next(following) | attention))
            self._attention.append(attention["attention"])
            state = following
        self._log_nodes = state["log_nodes"]
        return encoded["features"]

    def _plan_justification(self, features: Slot) -> None:
        graph = "sentence_step"
        self._justified = self._results.place("justify", "pointing", "findings", "choices")
        context = self._work.place("justify", "gates", "enabled")
        state = self._work.place("justify", "candidates")
        inputs = {"features": features, "log_nodes": self._log_nodes}
        self.calls.append(Call("justify", inputs, self._justified | context | state))
        state |= self._constants.hold(graph, words=BOUNDARY, lstm=0)
        # The LSTM's state is among the results so that a NaN in it is seen.
        even, odd = (self._work.place(graph, "candidates") | self._results.place(graph, "words", "lstm") for _ in "AB")

        def step(before: dict[str, Slot], after: dict[str, Slot]) -> Call:
            newest_word = replace(after["words"], shape=(1,))
            return Call(graph, context | before, _as_next(after), stop=newest_word)

        steps = itertools.chain([step(state, even)], itertools.cycle([step(even, odd), step(odd, even)]))
        self.calls += itertools.islice(steps, even["words"].shape[0])
        self._words = even["words"], odd["words"]

    def __call__(self, pixels: Pixels) -> Outputs:
        self.upload(pixels)
        self._run()
        return self.read()

    def upload(self, pixels: Pixels) -> None:
        self._backend.upload(self._image.number, pixels.reshape(-1))

    def download(self) -> Bytes:
        return self._backend.download(self._results.number)

    def read(self) -> Outputs:
        results = self.download()
        # Small integers are finite as floats too, so one pass checks every slice.
        if not np.isfinite(results.view(np.float32)).all():
            raise BackendError("the model gave a non-finite output for this image; try precision fp32", "non_finite")
        newest_first: list[list[int]] = [slot.view(results).tolist() for slot in self._words]
        ended = next((words for words in newest_first if words[0] == BOUNDARY), [])
        pointing, findings, choices = (slot.view(results)[0] for slot in self._justified.values())
        return Outputs(
            log_nodes=self._log_nodes.view(results)[0],
            attention=np.concatenate([slot.view(results) for slot in self._attention]),
            pointing=pointing,
            findings=findings,
            choices=choices.tolist(),
            words=[word for word in reversed(ended) if word != BOUNDARY],
        )
