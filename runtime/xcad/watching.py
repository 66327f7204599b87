"""New captures in a folder: each once, and only when the camera has finished writing it."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing

from xcad.arrivals import Arrivals, OnPath
from xcad.arrivals import Capture as Capture
from xcad.folder_events import check_folders, ticks
from xcad.listing import Listing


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
    check_folders(folders)
    listing = Listing(folders, on_unwatched)
    files = Arrivals(listing.files(), on_arrival, on_removal, settle, patience)
    with closing(ticks(folders, listing, stop or threading.Event())) as each_tick:
        for number, tick in enumerate(each_tick):
            if number == 0:
                on_ready()
            files.notice(tick.paths + files.overlooked(listing.files, at_once=tick.follows_gap))
            yield from files.finished()
