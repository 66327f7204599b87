"""Laying out the buffers, and listing the calls on them. It is done once, and serves every image."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xcad.backends.protocol import ALIGNMENT, Bytes, Call, Slot
from xcad.bundle import JOINED, Bundle
from xcad.lexicon import BOUNDARY

_buffer_numbers = itertools.count()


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


class Verdict(NamedTuple):
    """Where one diagnosis network leaves its outputs."""

    features: Slot
    summary: Slot
    log_nodes: Slot
    attention: list[Slot]


class Plan:
    """State alternates between two places, so no output aliases an input.

    At `cut` the host has work to do: it takes the mean if results are `averaged`, or the summary if calls are `joined`.
    """

    def __init__(self, bundle: Bundle, averaged: bool, joined: bool) -> None:
        self._bundle, self.averaged = bundle, averaged
        self.buffers = [_Buffer(bundle) for _ in range(5)]
        self.image, self._constants, self._work, self.results, self.mean = self.buffers
        self.calls: list[Call] = []
        pixels = self.image.place("encoder", "pixels")
        self.cut = self._plan_joined(pixels) if joined else self._plan_steps(pixels)

    def _plan_joined(self, pixels: dict[str, Slot]) -> int:
        encoded, state, summary = self._plan_encoder(pixels, "encoder")
        decided = self.results.place(JOINED, "log_nodes", "attention")
        self.justified = self.results.place(JOINED, "pointing", "findings", "choices")
        context = self._work.place(JOINED, "gates", "enabled", "candidates")
        said = self.results.place("sentence_step", "next_words", "next_lstm")
        # A draft that is not rejected leaves the sentence step nothing to say.
        draft = said | self._work.place(JOINED, "rejected") if "rejected" in self._bundle.tensors[JOINED] else {}
        self.calls.append(
            Call(JOINED, encoded | state, decided | self.justified | context | draft, draft.get("rejected"))
        )
        start = self._constants.hold("sentence_step", words=BOUNDARY, lstm=0)
        self.calls.append(
            Call("sentence_step", context | start, said | self._work.place("sentence_step", "next_candidates"))
        )
        self.verdicts = [Verdict(encoded["features"], summary, decided["log_nodes"], [decided["attention"]])]
        self.words = [said["next_words"]]
        return 1

    def _plan_steps(self, pixels: dict[str, Slot]) -> int:
        self.verdicts = [self._plan_diagnosis(pixels, *graphs) for graphs in self._bundle.networks]
        diagnosing = len(self.calls)
        if self._bundle.justifies:
            features, _, log_nodes, _ = self.verdicts[0]
            mean = self.mean.place("justify", "log_nodes") if self.averaged else {"log_nodes": log_nodes}
            self._plan_justification({"features": features, **mean})
        return diagnosing if self.averaged else len(self.calls)

    def _plan_encoder(self, pixels: dict[str, Slot], encoder: str) -> tuple[dict[str, Slot], dict[str, Slot], Slot]:
        encoded = self._work.place(encoder, "features", "pooled")
        state = self._work.place(encoder, "hidden", "memory")
        summary = self.results.place(encoder, "summary")
        self.calls.append(Call(encoder, pixels, encoded | state | summary))
        return encoded, state, summary["summary"]

    def _plan_diagnosis(self, pixels: dict[str, Slot], encoder: str, graph: str) -> Verdict:
        encoded, state, summary = self._plan_encoder(pixels, encoder)
        state |= self._constants.hold(graph, log_nodes=0)
        places = [self._work.place(graph, "hidden", "memory") | self.results.place(graph, "log_nodes") for _ in "AB"]
        maps = []
        for level, following in zip(self._bundle.taxonomy.levels, itertools.cycle(places)):
            tables = self._constants.hold(graph, nodes=level.nodes, parents=level.parents, legal=level.legal)
            attention = self.results.place(graph, "attention")
            self.calls.append(Call(graph, encoded | state | tables, _as_next(following) | attention))
            maps.append(attention["attention"])
            state = following
        return Verdict(encoded["features"], summary, state["log_nodes"], maps)

    def _plan_justification(self, inputs: dict[str, Slot]) -> None:
        graph = "sentence_step"
        self.justified = self.results.place("justify", "pointing", "findings", "choices")
        context = self._work.place("justify", "gates", "enabled")
        state = self._work.place("justify", "candidates")
        self.calls.append(Call("justify", inputs, self.justified | context | state))
        state |= self._constants.hold(graph, words=BOUNDARY, lstm=0)
        # The LSTM's state is among the results so that a NaN in it is seen.
        even, odd = (self._work.place(graph, "candidates") | self.results.place(graph, "words", "lstm") for _ in "AB")

        def step(before: dict[str, Slot], after: dict[str, Slot]) -> Call:
            newest_word = replace(after["words"], shape=(1,))
            return Call(graph, context | before, _as_next(after), stop=newest_word)

        steps = itertools.chain([step(state, even)], itertools.cycle([step(even, odd), step(odd, even)]))
        self.calls += itertools.islice(steps, even["words"].shape[0])  # a row of words for each call
        self.words = [even["words"], odd["words"]]
