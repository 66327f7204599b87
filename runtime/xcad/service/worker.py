"""The one thread that decodes and diagnoses, and the bounded queue before it."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from xcad.errors import XcadError
from xcad.log import logger
from xcad.service.refusals import RequestError

Done = TypeVar("Done")


class Worker:
    """One image at a time gives each the lowest latency, and keeps one decoded picture in memory."""

    def __init__(self, places: int, warm_up: Callable[[], object]) -> None:
        self._places, self._taken = places, 0  # counted on the event loop only, so it needs no lock
        self._thread = ThreadPoolExecutor(1, "xcad-worker")
        self._thread.submit(warm_up).result()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Taken before the upload is read, so that the queue bounds the memory too."""
        if self._taken == self._places:
            raise RequestError(f"the queue of {self._places} is full; try again in a second", "busy")
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1

    async def run(self, work: Callable[[], Done]) -> Done:
        outcome = await asyncio.get_running_loop().run_in_executor(self._thread, _outcome, work)
        if isinstance(outcome, XcadError):
            raise type(outcome)(str(outcome), outcome.code)
        return outcome

    def close(self) -> None:
        self._thread.shutdown()


def _outcome(work: Callable[[], Done]) -> Done | XcadError:
    """An error comes back as a copy: through a future, its traceback would hold the image in a reference cycle."""
    try:
        return work()
    except XcadError as error:
        return type(error)(str(error), error.code)
    except Exception as error:
        logger.error("Unexpected %s", type(error).__name__)  # its message may quote the file
        return XcadError(f"unexpected {type(error).__name__}; xcad-infer on the same file shows more")
