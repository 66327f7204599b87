"""The newest capture in the watched folder, for the page."""

import asyncio
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from xcad.errors import XcadError
from xcad.log import logger
from xcad.phrases import visible
from xcad.service.refusals import RequestError
from xcad.service.uploads import Upload
from xcad.watching import Capture, watch_captures

_POLL_SECONDS, _GLANCE_SECONDS = 2, 0.05
_UNWATCHED = "A folder inside --watch is not watched: it is a link to a folder, or can't be read."


@dataclass(frozen=True)
class _State:
    path: str | None = None
    capture: Capture | None = None  # None while it is being written
    time: datetime = field(default_factory=datetime.now)
    id: str = field(default_factory=lambda: secrets.token_hex(8))  # a counter would repeat after a restart


class Captures:
    """The watching thread replaces the state whole, so readers need no lock."""

    def __init__(self, folder: str) -> None:
        self._folder, self._state = folder, _State()

    @contextmanager
    def watching(self, on_end: Callable[[], object]) -> Iterator[None]:
        """Raises on leaving if the watch has failed, which `on_end` hears of at once."""
        ready, stop = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1, "xcad-watch") as thread:
            watch = thread.submit(self._watch, ready, stop)
            watch.add_done_callback(lambda _: on_end())
            watch.add_done_callback(lambda _: ready.set())
            try:
                ready.wait()
                yield
            finally:
                stop.set()
        if error := watch.exception():  # its message may name a patient's file
            raise XcadError("the folder in --watch is gone, or can't be watched") from error

    def _watch(self, ready: threading.Event, stop: threading.Event) -> None:
        for capture in watch_captures(
            self._folder,
            stop=stop,
            on_ready=ready.set,
            on_arrival=self._arrive,
            on_removal=self._forget,
            on_unwatched=lambda _: logger.warning(_UNWATCHED),  # its name may be a patient's
        ):
            if capture.path == self._state.path:  # an earlier file that finishes late is no longer the newest
                self._state = _State(capture.path, capture)

    def _arrive(self, path: str) -> None:
        self._state = _State(path)

    def _forget(self, path: str) -> None:
        if path == self._state.path:
            self._state = _State()

    def _name(self, path: str) -> str:
        return os.path.relpath(path, os.path.realpath(self._folder))

    async def news(self, seen: str | None) -> dict[str, str | None]:
        """The state, as soon as it isn't the one `seen`; otherwise after a while, as a sign of life."""
        deadline = time.monotonic() + _POLL_SECONDS
        while (state := self._state).id == seen and time.monotonic() < deadline:
            await asyncio.sleep(_GLANCE_SECONDS)
        return {
            "id": state.id,
            "stage": "none" if state.path is None else "arriving" if state.capture is None else "finished",
            "name": state.path and visible(self._name(state.path)),
            "time": f"{state.time:%Y-%m-%d %H:%M:%S}",
        }

    def upload(self, id: str) -> Upload:
        state = self._state
        if state.id != id or state.capture is None:
            raise RequestError("there is a newer capture", "superseded")
        path, content, error = state.capture
        if error is not None:
            raise type(error)(str(error), error.code)
        assert content is not None
        return Upload(content, self._name(path))
