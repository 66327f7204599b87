"""Writing files whole, and looking at files that may change or vanish."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Stamp = tuple[int, int, int]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`. A reader sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _take_permissions(partial, path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _take_permissions(new: Path, old: Path) -> None:
    """Results that were made private stay so, and their readers keep them."""
    with suppress(OSError):  # there may be no old file, and only root can give a file away
        status = old.stat()
        new.chmod(status.st_mode & 0o777)
        if sys.platform != "win32":
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


def stamp_of(path: str) -> Stamp | None:
    """Changes when the file is written or replaced. None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    """Empty unless it is a regular file that can be read."""
    if not os.path.isfile(path):  # opening a pipe would wait for its writer
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(count)
    except OSError:
        return b""


def same_file(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False
