"""A second thread for a small job, while the caller's is busy with work that one core must do alone."""

import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

Value = TypeVar("Value")
_Jobs = queue.SimpleQueue[tuple[Callable[[], Any], list[Any]] | None]


class Sideline:
    """Nobody waits for it: a job that it has not finished in time is done again by whoever wants the value.

    So jobs must have no side effects. Unlike an executor, it then works on in a forked child and while Python exits.
    """

    def __init__(self) -> None:
        self._jobs = _Jobs()
        self._thread = threading.Thread(target=_serve, args=(self._jobs,), name="xcad-sideline", daemon=True)
        self._thread.start()
        self.close = weakref.finalize(self, _stop, self._jobs, self._thread)

    def offer(self, job: Callable[[], Value]) -> Callable[[], Value]:
        """Returns the function that gives the job's value."""
        done: list[Value] = []
        if self._jobs.empty():  # or else its thread is behind, or was left behind by a fork
            self._jobs.put((job, done))
        return lambda: done[0] if done else job()


def _serve(jobs: _Jobs) -> None:
    for job, done in iter(jobs.get, None):
        with suppress(Exception):  # the caller meets it on doing the job again
            done.append(job())
        del job, done  # which hold an image


def _stop(jobs: _Jobs, thread: threading.Thread) -> None:
    jobs.put(None)
    if thread is not threading.current_thread():  # the garbage collector runs on any thread
        thread.join()
