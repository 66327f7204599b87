"""New captures in a folder: each once, and only when the camera has finished writing it."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import watchfiles

from xcad.batch import passed_over, walk
from xcad.errors import ImageError, XcadError
from xcad.files import Stamp, stamp_of
from xcad.images import read_pixels

_TICK_MS = 100
_TEMPORARY = (".tmp", ".part", ".partial", ".crdownload", ".filepart")  # renamed once they are whole
_UNFILLED = bytes(256)  # the end of a file that was given its full length first, and its pixels later


class Capture(NamedTuple):
    """Use `content`, not the file, which the camera may overwrite at any moment. It is None if there is an `error`."""

    path: str
    content: bytes | None
    error: XcadError | None


def watch_captures(
    *folders: str,
    stop: threading.Event | None = None,
    on_ready: Callable[[], object] = lambda: None,
    on_arrival: Callable[[str], object] = lambda path: None,
    settle: float = 0.5,
    patience: float = 15,
) -> Generator[Capture, None, None]:
    """Yield each file that is written in the folders or below them from `on_ready` on, until `stop` is set.

    A file is finished when it decodes and has not changed for `settle` seconds. One that doesn't decode may have a
    writer that is pausing, so it is yielded with its error only after `patience` seconds, and holds up no other.
    `on_arrival` gets a file's path when it first appears. Its capture follows, unless the file is removed or renamed.
    """
    _check_folders(folders)
    files = _Files(_files_in(folders), on_arrival, settle, patience)
    with closing(_changed_paths(folders, stop)) as ticks:
        for number, paths in enumerate(ticks):
            if number == 0:
                on_ready()
            _check_folders(folders)
            files.notice(paths)
            yield from files.finished()


def _changed_paths(folders: Sequence[str], stop: threading.Event | None) -> Generator[list[str], None, None]:
    """Every tick, the paths that may have changed. The first tick has them all, for what came before the watch."""
    while True:
        ticks = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=_TICK_MS,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        )
        try:
            with closing(ticks):
                for number, changes in enumerate(ticks):
                    paths = [path for change in changes for path in _affected(folders, *change)]
                    yield paths if number else paths + _files_in(folders)
            return
        except RuntimeError as error:
            if "Unable to decode path" not in str(error):  # a name that isn't UTF-8 ends watchfiles; begin again
                raise XcadError(f"watching failed: {error}") from error


def _check_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
            raise XcadError(f"{folder} can't be watched: the folder is gone, or can't be read")


def _files_in(folders: Iterable[str]) -> list[str]:
    return [job.path for folder in folders for job in walk(os.path.realpath(folder))]


def _affected(folders: Iterable[str], change: watchfiles.Change, reported: str) -> list[str]:
    path = Path(os.path.realpath(os.path.dirname(reported)), os.path.basename(reported))
    roots = [root for root in map(os.path.realpath, folders) if path.is_relative_to(root)]
    if not roots or any(passed_over(str(part)) for part in (path, *path.parents) if Path(roots[0]) in part.parents):
        return []
    if os.path.isdir(path):  # a folder that is moved in gets one event, and its files none
        return _files_in([str(path)]) if change == watchfiles.Change.added else []
    return [str(path)]


@dataclass
class _Arrival:
    stamp: Stamp
    since: float
    doubted: bool = False  # looked at with this stamp, and it didn't seem whole


class _Files:
    """Which files have been dealt with, and which are still being written."""

    def __init__(self, old: list[str], on_arrival: Callable[[str], object], settle: float, patience: float) -> None:
        self._on_arrival, self._settle, self._patience = on_arrival, settle, patience
        self._done: dict[str, tuple[Stamp | None, bytes | None]] = {path: (stamp_of(path), None) for path in old}
        self._arriving: dict[str, _Arrival] = {}

    def notice(self, paths: Iterable[str]) -> None:
        stamps = {path: stamp_of(path) for path in sorted(paths) if not path.lower().endswith(_TEMPORARY)}
        removed = tuple(path + os.sep for path, stamp in stamps.items() if stamp is None)  # files, or whole folders
        left = [path for path in self._done if (path + os.sep).startswith(removed)] if removed else []
        gone = dict(map(self._done.pop, left))
        for path, stamp in stamps.items():
            old_stamp, old_picture = self._done.get(path, (None, None))
            if stamp is None or path in self._arriving or (stamp == old_stamp and old_picture is None):
                continue
            if stamp in gone:  # renamed
                self._done[path] = stamp, gone[stamp]
            elif old_picture is not None and _read(path)[1] == old_picture:  # touched, or given metadata
                self._done[path] = stamp, old_picture
            else:
                self._arriving[path] = _Arrival(stamp, time.monotonic())
                self._on_arrival(path)

    def finished(self) -> Iterator[Capture]:
        for path, arrival in list(self._arriving.items()):
            stamp, quiet = stamp_of(path), time.monotonic() - arrival.since
            if stamp is None:
                del self._arriving[path]
            elif stamp != arrival.stamp:
                self._arriving[path] = _Arrival(stamp, time.monotonic())
            elif quiet >= (self._patience if arrival.doubted else self._settle):
                capture, picture = _read(path)
                whole = capture.content is not None and not capture.content.endswith(_UNFILLED)
                if stamp_of(path) == stamp and (whole or arrival.doubted):
                    del self._arriving[path]
                    self._done[path] = stamp, picture
                    yield capture
                arrival.doubted = True


def _read(path: str) -> tuple[Capture, bytes | None]:
    """The capture, and a digest of its pixels."""
    try:
        pixels = read_pixels(path, min_side=256)  # first, because it refuses what is too large to read
        return Capture(path, Path(path).read_bytes(), None), hashlib.sha256(pixels.tobytes()).digest()
    except XcadError as error:
        return Capture(path, None, error), None
    except OSError as error:
        return Capture(path, None, ImageError(f"can't be read: {error.strerror}", "unreadable_file")), None
