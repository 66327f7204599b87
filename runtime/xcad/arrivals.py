"""Which files in a watched folder are new captures, and when each is whole."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from xcad.dicom import identity
from xcad.errors import ImageError, XcadError
from xcad.files import Stamp, first_bytes, stamp_of
from xcad.images import read_pixels

# Names that are changed once the file is whole, and exiftool's backup of a file that it gives metadata.
_TEMPORARY = re.compile(r"(\.(tmp|part|partial|crdownload|filepart|\w+_original)|_exiftool_tmp)$", re.IGNORECASE)
_UNFILLED = bytes(256)  # the end of a file that was given its full length first, and its pixels later
_START_BYTES = 2**17  # past the metadata, which two pictures from one camera may share
_RENAME_SECONDS = 5  # within which a file's new name may be reported after its old one's removal
_SWEEP_SECONDS, _SWEEP_SHARE = 1, 0.02  # the least time between sweeps, and the most of it that they take

OnPath = Callable[[str], object]


class Capture(NamedTuple):
    """Use `content`, not the file, which the camera may overwrite at any moment. It is None if there is an `error`."""

    path: str
    content: bytes | None
    error: XcadError | None


@dataclass
class _Arrival:
    stamp: Stamp
    since: float
    start: bytes | None = None  # what it began with, if it was looked at with this stamp and didn't seem whole


class _Gone(NamedTuple):
    since: float
    picture: bytes | None  # its digest, if it was read


class Arrivals:
    """Which files have been dealt with, and which are still being written."""

    def __init__(self, old: list[str], on_arrival: OnPath, on_removal: OnPath, settle: float, patience: float) -> None:
        self._on_arrival, self._on_removal, self._settle, self._patience = on_arrival, on_removal, settle, patience
        self._done: dict[str, tuple[Stamp | None, bytes | None]] = {
            path: (stamp_of(path), None) for path in old if not _TEMPORARY.search(path)
        }
        self._denied: set[Stamp] = set()  # a change of permissions leaves the stamp as it was
        self._arriving: dict[str, _Arrival] = {}
        self._gone: dict[Stamp | None, _Gone] = {}
        self._next_sweep = 0.0

    def overlooked(self, listing: Callable[[], Iterable[str]] | None = None, at_once: bool = False) -> list[str]:
        """Now and then, the files that have come or changed unreported. Without a `listing`, only the known ones."""
        if (started := time.monotonic()) < self._next_sweep and not at_once:
            return []
        changed = [path for path in (listing() if listing else self._done) if self._is_due(path)]
        self._next_sweep = started + max(_SWEEP_SECONDS, (time.monotonic() - started) / _SWEEP_SHARE)
        return changed

    def _is_due(self, path: str) -> bool:
        stamp, (old_stamp, _) = stamp_of(path), self._done.get(path, (None, None))
        return (stamp != old_stamp or stamp in self._denied) and os.path.isfile(path)

    def notice(self, paths: Iterable[str]) -> None:
        stamps = {path: stamp_of(path) for path in paths}
        self._note_departures(stamps)
        for _, path, stamp in sorted((stamp[-1], path, stamp) for path, stamp in stamps.items() if stamp):  # by age
            if stamp in self._denied and first_bytes(path, 1):
                self._denied.remove(stamp)
                self._done.pop(path, None)
                self._gone.pop(stamp, None)
            old_stamp, old_picture = self._done.get(path, (None, None))
            if path in self._arriving or (stamp == old_stamp and (old_picture is None or not first_bytes(path, 1))):
                continue
            # Renamed. A new file may get a removed one's inode, and its size and time from a camera with no clock.
            if (gone := self._gone.get(stamp)) and (gone.picture is None or _read(path)[1] == gone.picture):
                self._done[path] = stamp, gone.picture
            elif _TEMPORARY.search(path):
                continue
            elif old_picture is not None and _read(path)[1] == old_picture:  # touched, or given metadata
                self._done[path] = stamp, old_picture
            else:
                self._arriving[path] = _Arrival(stamp, time.monotonic())
                self._on_arrival(path)

    def _note_departures(self, stamps: dict[str, Stamp | None]) -> None:
        """A rename's two names may be reported apart, and either first."""
        now, seen = time.monotonic(), set(stamps.values())
        self._gone = {stamp: gone for stamp, gone in self._gone.items() if now - gone.since < _RENAME_SECONDS}
        removed = {path for path, stamp in stamps.items() if stamp is None}  # files, or whole folders
        is_in_removed = cache(lambda folder: not removed.isdisjoint(map(str, (Path(folder), *Path(folder).parents))))
        for path, (stamp, picture) in list(self._done.items()) if stamps else []:
            is_removed = removed and (path in removed or is_in_removed(os.path.dirname(path)))
            if is_removed or (stamp in seen and stamp_of(path) is None):
                del self._done[path]
                self._gone[stamp] = _Gone(now, picture)

    def finished(self) -> Iterator[Capture]:
        for path, arrival in list(self._arriving.items()):
            stamp, quiet = stamp_of(path), time.monotonic() - arrival.since
            if stamp is None:
                del self._arriving[path]
                self._on_removal(path)
            elif stamp != arrival.stamp:
                self._arriving[path] = _Arrival(stamp, time.monotonic())
                if arrival.start is not None and first_bytes(path, len(arrival.start)) != arrival.start:
                    self._on_arrival(path)  # another picture has taken the name of one that was broken off
            elif quiet >= (self._settle if arrival.start is None else self._patience):
                capture, picture = _read(path)
                whole = capture.content is not None and not capture.content.endswith(_UNFILLED)
                if stamp_of(path) == stamp and (whole or arrival.start is not None):
                    del self._arriving[path]
                    self._done[path] = stamp, picture
                    if capture.error is not None and capture.error.code == "unreadable_file":
                        self._denied.add(stamp)
                    yield capture
                else:
                    arrival.start = first_bytes(path, _START_BYTES).rstrip(b"\0")


def _read(path: str) -> tuple[Capture, bytes | None]:
    """The capture, and a digest of its pixels and of whose they are."""
    try:
        pixels = read_pixels(path, min_side=256)  # first, because it refuses what is too large to read
        content = Path(path).read_bytes()
        whose = (identity(content) or "").encode()
        return Capture(path, content, None), hashlib.sha256(pixels.tobytes() + whose).digest()
    except XcadError as error:
        return Capture(path, None, error), None
    except OSError as error:
        return Capture(path, None, ImageError(f"can't be read: {error.strerror}", "unreadable_file")), None
