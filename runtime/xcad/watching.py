"""New captures in a folder: each once, and only when the camera has finished writing it."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import watchfiles

from xcad.arrivals import Arrivals, OnPath
from xcad.arrivals import Capture as Capture
from xcad.batch import passed_over, walk
from xcad.errors import XcadError
from xcad.files import stamp_of

_TICK_MS = 100


def watch_captures(
    *folders: str,
    stop: threading.Event | None = None,
    on_ready: Callable[[], object] = lambda: None,
    on_arrival: OnPath = lambda path: None,
    on_removal: OnPath = lambda path: None,
    on_unwatched: OnPath = lambda path: None,
    settle: float = 0.5,
    patience: float = 15,
) -> Generator[Capture, None, None]:
    """Yield each file that is written in the folders or below them from `on_ready` on, until `stop` is set.

    A file is finished when it decodes and has not changed for `settle` seconds. One that doesn't decode may have a
    writer that is pausing, so it is yielded with its error only after `patience` seconds, and holds up no other.
    `on_arrival` gets a file's path when it first appears. Its capture follows, or `on_removal` if the file is removed
    or renamed first. `on_unwatched` gets each link to a folder, and each folder that can't be read.
    """
    _check_folders(folders)
    files = Arrivals(_files_in(folders), on_arrival, on_removal, settle, patience)
    with closing(_changed_paths(folders, stop, _Unwatched(on_unwatched))) as ticks:
        for number, paths in enumerate(ticks):
            if number == 0:
                on_ready()
            files.notice(paths + files.overlooked())
            yield from files.finished()


class _Unwatched:
    """The folders below a watched one whose files can't be seen."""

    def __init__(self, report: OnPath) -> None:
        self._report, self._folders = report, set[str]()

    def take_from(self, paths: Iterable[str]) -> list[str]:
        """The other paths, which are files or gone."""
        others = []
        for path in paths:
            if not os.path.isdir(path):
                self._folders.discard(path)
                others.append(path)
            elif path not in self._folders:
                self._folders.add(path)
                self._report(path)
        return others

    def some_have_opened(self) -> bool:
        opened = set(filter(_can_enter, self._folders))
        self._folders -= opened
        return bool(opened)


def _can_enter(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK)


def _changed_paths(
    folders: Sequence[str], stop: threading.Event | None, unwatched: _Unwatched
) -> Generator[list[str], None, None]:
    """Every tick, the paths that may have changed. The first tick has them all, for what came before the watch."""
    while True:
        roots = _identify(folders)
        ticks = watchfiles.watch(
            *(os.fsencode(folder).decode(errors="surrogateescape") for folder in folders),
            watch_filter=None,
            debounce=_TICK_MS,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        )
        try:
            with closing(ticks):
                for number, in_utf8 in enumerate(ticks):  # whatever the locale's encoding is
                    changes = {(kind, os.fsdecode(path.encode())) for kind, path in in_utf8}
                    deleted = {os.path.realpath(path) for kind, path in changes if kind == watchfiles.Change.deleted}
                    if _identify(folders) != roots or deleted & roots.keys():  # a new folder may get the old inode
                        break  # the system goes on watching the old folder, so begin again
                    paths = [path for change in changes for path in _affected(folders, *change)]
                    yield unwatched.take_from(paths if number else paths + _files_in(folders))
                    if unwatched.some_have_opened() or _has_new_folder_changed(changes):
                        break  # the system doesn't try again to watch a folder that it couldn't read
                else:
                    return
        except RuntimeError as error:
            if "Unable to decode path" not in str(error):  # a name that isn't UTF-8 ends watchfiles; begin again
                raise XcadError(f"watching failed: {error}") from error


def _has_new_folder_changed(changes: set[tuple[watchfiles.Change, str]]) -> bool:
    """Then it may have been unreadable for a moment, as when another user copies it in."""
    added = (path for kind, path in changes if kind == watchfiles.Change.added)
    return any((watchfiles.Change.modified, path) in changes and _can_enter(path) for path in added)


def _check_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
            raise XcadError(f"{folder} can't be watched: the folder is gone, or can't be read")


def _identify(folders: Sequence[str]) -> dict[str, int | None]:
    """Each folder's real path, with its inode."""
    _check_folders(folders)
    return {path: stamp[0] if (stamp := stamp_of(path)) else None for path in map(os.path.realpath, folders)}


def _files_in(folders: Iterable[str]) -> list[str]:
    return [job.path for folder in folders for job in walk(os.path.realpath(folder))]


def _affected(folders: Iterable[str], change: watchfiles.Change, reported: str) -> list[str]:
    path = Path(os.path.realpath(os.path.dirname(reported)), os.path.basename(reported))
    roots = [root for root in map(os.path.realpath, folders) if path.is_relative_to(root)]
    nearest = max(map(Path, roots), default=None)
    if nearest is None or any(passed_over(str(part)) for part in (path, *path.parents) if nearest in part.parents):
        return []
    if _can_enter(str(path)):  # a folder that is moved in gets one event, and its files none
        return _files_in([str(path)]) if change == watchfiles.Change.added else []
    return [str(path)]
