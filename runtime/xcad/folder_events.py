"""The system's reports of changes in folders. They come quickly, but miss some."""

import os
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import watchfiles

from xcad.batch import passed_over
from xcad.errors import XcadError
from xcad.files import stamp_of
from xcad.listing import Listing, can_enter

_TICK_MS = 100
_RETRY_SECONDS = 0.3


class Tick(NamedTuple):
    paths: list[str]  # that may have changed
    follows_gap: bool  # in the reports, so that only a listing can tell what is new


def ticks(folders: Sequence[str], listing: Listing, stop: threading.Event) -> Generator[Tick, None, None]:
    while not stop.is_set():
        # watchfiles fails on a name that isn't UTF-8, on too many folders, and in polling on one that it can't read.
        with suppress(RuntimeError, OSError, UnicodeError):
            yield from _until_outdated(folders, listing, stop)
            continue
        yield Tick([], follows_gap=True)
        stop.wait(_RETRY_SECONDS)


def check_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
            raise XcadError(f"{folder} can't be watched: the folder is gone, or can't be read")


def _until_outdated(folders: Sequence[str], listing: Listing, stop: threading.Event) -> Generator[Tick, None, None]:
    """The system keeps to the folders that it could read when it met them, and shares a watch with their links."""
    roots = _identify(folders)
    reports = watchfiles.watch(
        *(os.fsencode(folder).decode() for folder in folders),  # its names are UTF-8 in any locale
        watch_filter=None,
        debounce=_TICK_MS,
        rust_timeout=_TICK_MS,
        yield_on_timeout=True,
        stop_event=stop,
        ignore_permission_denied=True,
    )
    with closing(reports):
        for number, report in enumerate(reports):
            changes = {(kind, os.fsdecode(path.encode())) for kind, path in report}
            deleted = {os.path.realpath(path) for kind, path in changes if kind == watchfiles.Change.deleted}
            if _identify(folders) != roots or deleted & roots.keys():  # a new folder may get the old inode
                return
            inside = [(kind, path) for kind, reported in changes if (path := _inside(roots, reported))]
            # A folder that is moved in gets one report, and its files none.
            has_new_folder = any(kind == watchfiles.Change.added and can_enter(path) for kind, path in inside)
            yield Tick(listing.files_among(path for _, path in inside), follows_gap=number == 0 or has_new_folder)
            if listing.forget_the_mended() or has_new_folder:
                return


def _identify(folders: Sequence[str]) -> dict[str, int | None]:
    """Each folder's real path, with its inode."""
    check_folders(folders)
    return {path: stamp[0] if (stamp := stamp_of(path)) else None for path in map(os.path.realpath, folders)}


def _inside(roots: Iterable[str], reported: str) -> str | None:
    """The real path, unless it lies outside the roots or is passed over."""
    path = Path(os.path.realpath(os.path.dirname(reported)), os.path.basename(reported))
    nearest = max((Path(root) for root in roots if path.is_relative_to(root)), default=None)
    if nearest is None or any(passed_over(str(part)) for part in (path, *path.parents) if nearest in part.parents):
        return None
    return str(path)
