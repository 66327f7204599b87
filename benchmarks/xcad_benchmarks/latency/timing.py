"""Timing several functions so that the machine's moods fall on all of them alike."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

Task = tuple[Callable[[Any], object], Sequence[Any]]  # a function, and the inputs that it takes in turn

_WARM_UP_CALLS, _MIN_CALLS_PER_TURN, _TURN_SECONDS = 3, 2, 0.25


@dataclass(frozen=True)
class Schedule:
    rounds: int = 10
    duration: float = 0  # seconds; more rounds follow until they have passed
    interval: float = 0  # idle seconds before each call


@dataclass
class Samples:
    milliseconds: list[float] = field(default_factory=list)
    started_s: list[float] = field(default_factory=list)  # since the first round began


def time_interleaved(tasks: Sequence[Task], schedule: Schedule) -> list[Samples]:
    """Each task gets a short turn in every round. All return their results on the host, so a GPU has finished."""
    feeds = [itertools.cycle(inputs) for _, inputs in tasks]
    for (function, _), feed in zip(tasks, feeds, strict=True):
        for given in itertools.islice(feed, _WARM_UP_CALLS):
            function(given)
    samples, begun = [Samples() for _ in tasks], time.perf_counter()
    for finished in itertools.count():
        if finished >= schedule.rounds and time.perf_counter() - begun >= schedule.duration:
            break
        for (function, _), feed, record in zip(tasks, feeds, samples, strict=True):
            wait_until_quiet()
            function(next(feed))  # the task before has pushed its weights out of the caches
            turn_ends = time.perf_counter() + _TURN_SECONDS
            for call in itertools.count():
                if call >= _MIN_CALLS_PER_TURN and time.perf_counter() >= turn_ends:
                    break
                if schedule.interval:
                    time.sleep(schedule.interval)
                given, started = next(feed), time.perf_counter()
                function(given)
                record.milliseconds.append(1000 * (time.perf_counter() - started))
                record.started_s.append(started - begun)
    return samples


def wait_until_quiet() -> None:
    """Some runtimes' threads spin on after a call, and would take a core from whatever is timed next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return
