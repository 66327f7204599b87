"""Many files: finding them, naming their outputs, and keeping every core busy."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from xcad.errors import ImageError, XcadError, own_output
from xcad.files import first_bytes

OUTPUT_MARK = ".xcad."
_TABLE_START = "\ufeffimage,flagged,status,".encode()  # how xcad's CSV files begin
_CLUTTER = {"thumbs.db", "dicomdir", "desktop.ini", "__macosx"}

Item = TypeVar("Item")
Done = TypeVar("Done")


class Job(NamedTuple):
    path: str
    output: str  # relative to the output folder, without the format's ending
    error: XcadError | None = None  # why there is nothing to read
    content: bytes | None = None  # the file, where it has been read already


class PackedJobs:
    """Jobs whose files are still unread, in a sixth of a list's memory: a folder may hold very many."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._count, self._names, self._errors = 0, bytearray(), dict[int, XcadError]()
        for job in jobs:
            self._names += os.fsencode(f"{job.path}\0{job.output}\0")
            if job.error is not None:
                self._errors[self._count] = job.error
            self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Job]:
        for index, names in enumerate(re.finditer(b"([^\0]*)\0([^\0]*)\0", self._names)):
            yield Job(os.fsdecode(bytes(names[1])), os.fsdecode(bytes(names[2])), self._errors.get(index))


def discover(arguments: Iterable[str]) -> Iterator[Job]:
    """The files named, and those in the folders named."""
    for argument in arguments:
        if os.path.isdir(argument):
            found = walk(argument)
            yield next(found, Job(argument, "", ImageError("the folder holds no images", "empty_folder")))
            yield from found
        else:
            name = os.path.basename(argument)
            yield Job(argument, name, own_output() if OUTPUT_MARK in name.lower() else None)


def find_jobs(arguments: Sequence[str]) -> list[Job]:
    """As `discover`, each with an output name of its own."""
    jobs = list(discover(arguments))
    # An earlier output that is now an input must not be overwritten. Some file systems ignore letter case.
    taken = {job.output.lower().rpartition(OUTPUT_MARK)[0] for job in jobs}
    copies: dict[str, int] = {}
    for index, job in enumerate(jobs):
        output = job.output
        while output.lower() in taken:
            copies[job.output] = copies.get(job.output, 1) + 1
            output = f"{job.output}-{copies[job.output]}"
        taken.add(output.lower())
        jobs[index] = job._replace(output=output)
    return jobs


def passed_over(path: str) -> bool:
    """Whether a file or folder that turns up in a folder is hidden, the system's, or xcad's own."""
    name = os.path.basename(path).lower()
    if name.endswith(".csv") and is_own_table(path):
        return True
    return name.startswith(".") or name in _CLUTTER or OUTPUT_MARK in name


def is_own_table(path: str | os.PathLike[str]) -> bool:
    return first_bytes(path, len(_TABLE_START)) == _TABLE_START


def walk(folder: str, relative: str = "") -> Iterator[Job]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield Job(folder, relative, ImageError(f"the folder can't be listed: {error.strerror}", "unreadable_file"))
        return
    for name in names:
        path, output = os.path.join(folder, name), os.path.join(relative, name)
        if passed_over(path):
            continue
        if os.path.isdir(path) and not os.path.islink(path):  # a link may lead in a circle: report it, not follow it
            yield from walk(path, output)
        else:
            yield Job(path, output)


def in_order(work: Callable[[Item], Done], items: Iterable[Item], workers: int) -> Generator[Done, None, None]:
    """Like `map`, on several threads. It runs only a little ahead, so memory doesn't grow with the items.

    The caller's thread is one of them, since each new thread gets a heap of its own.
    """
    if workers == 1:
        yield from map(work, items)
        return
    pending: deque[tuple[Item, Future[Done]]] = deque()

    def oldest() -> Done:
        for index in range(len(pending)):
            if pending[0][1].done():
                break
            item, future = pending[index]
            if future.cancel():  # no other thread has begun it
                pending[index] = item, (future := Future())
                try:
                    future.set_result(work(item))
                except Exception as error:  # raised in its turn, after the results before it
                    future.set_exception(error)
        return pending.popleft()[1].result()

    with ThreadPoolExecutor(workers - 1) as pool:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 2 * workers:
                yield oldest()
        while pending:
            yield oldest()
