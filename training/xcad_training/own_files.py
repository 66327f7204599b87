"""The image files in a user's folder, and the ones that a label file means. Needs no torch."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from xcad.batch import passed_over
from xcad.errors import DataError
from xcad_training.tables import DELIMITERS

Rows = list[dict[str, str]]

_MAX_NAMED = 5


def files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(passed_over(str(folder / part)) for part in parts):
            yield path


def find_listed(table: Path, rows: Rows) -> list[Path]:
    """Each row's file."""
    files: dict[str, set[Path]] = defaultdict(set)
    for file in files_in(table.parent):
        for key in (file.relative_to(table.parent).as_posix(), file.name, file.stem):
            files[key.casefold()].add(file)
    found = [_candidates(table, row["image"], files) for row in rows]
    if faulty := [(row["image"], each) for row, each in zip(rows, found, strict=True) if len(each) != 1]:
        (image, several), *more = faulty
        message = f"{table} lists {image}, which is not one file in {table.parent}"
        if several:
            message += f"; it could be {' or '.join(str(file.relative_to(table.parent)) for file in several[:2])}"
        if more:
            message += (
                f". The same goes for {len(more)} more, such as {', '.join(name for name, _ in more[:_MAX_NAMED])}"
            )
        raise DataError(message)
    listed = [file for (file,) in found]
    _check_quotes(table, rows, files, set(listed))
    return listed


def _candidates(table: Path, image: str, files: Mapping[str, set[Path]]) -> list[Path]:
    if (exact := table.parent / _as_path(image)).is_file():
        return [exact]
    return sorted(files.get(_as_path(image).casefold(), ()))


def _as_path(image: str) -> str:
    return image.replace("\\", "/").removeprefix("./")


def _check_quotes(table: Path, rows: Rows, files: Mapping[str, set[Path]], listed: set[Path]) -> None:
    """A stray quote makes one cell of the rows after it. Unlike a note, that cell names images which no row lists."""
    labels = {row["label"].casefold() for row in rows}
    for row in rows:
        for cell in row.values():
            pieces = [piece.strip(' "') for piece in re.split(f"[{DELIMITERS}\n]", cell)]
            if len(pieces) < 3 or (len(pieces) < len(row) and labels.isdisjoint(map(str.casefold, pieces))):
                continue
            for piece in pieces:
                written_alike = ("." in piece) == ("." in row["image"])  # a note's "2" is not the file 2.jpg
                if written_alike and not listed.issuperset(files.get(_as_path(piece).casefold(), ())):
                    raise DataError(f'{table}: a stray " in the row of {row["image"]} hides the row of {piece}')
