"""The files below watched folders, and the folders there whose files can't be seen."""

import os
import stat
from collections.abc import Callable, Iterable, Sequence

from xcad.batch import walk


class Listing:
    """`on_unwatched` hears once of each link to a folder, and of each folder that can't be read."""

    def __init__(self, folders: Sequence[str], on_unwatched: Callable[[str], object]) -> None:
        self._folders, self._on_unwatched, self._unwatched = folders, on_unwatched, set[str]()

    def files(self) -> list[str]:
        return self.files_among(job.path for folder in self._folders for job in walk(os.path.realpath(folder)))

    def files_among(self, paths: Iterable[str]) -> list[str]:
        """The paths that are files, or gone."""
        files = []
        for path in paths:
            if (folder := _as_folder(path)) is None:
                files.append(path)
            elif folder not in self._unwatched and not can_enter(folder):
                self._unwatched.add(folder)
                self._on_unwatched(folder)
        return files

    def forget_the_mended(self) -> bool:
        """Whether an unwatched folder has become readable, or is gone."""
        mended = {folder for folder in self._unwatched if can_enter(folder) or _as_folder(folder) is None}
        self._unwatched -= mended
        return bool(mended)


def can_enter(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK)


def _as_folder(path: str) -> str | None:
    """The path if it is a folder, or its parent if that hides what it is."""
    try:
        return path if stat.S_ISDIR(os.stat(path).st_mode) else None
    except PermissionError:
        return None if os.path.lexists(path) else os.path.dirname(path)
    except OSError:
        return None
