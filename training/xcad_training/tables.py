"""Reading a label file, also after a spreadsheet has saved it."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from xcad.errors import DataError

DELIMITERS = ",;\t|"

_MAX_TITLE_LINES = 50


def plain(text: str) -> str:
    """The same for every way of typing a heading or a term. A minus at either end has a meaning, and stays."""
    folded = text.strip().upper().casefold()  # labels are put in capitals, which dots a Turkish dotless i
    return "_".join(re.sub(r"_|(?<=.)-(?=.)", " ", folded).split())


def read_table(
    path: Path, columns: Sequence[str], optional: Sequence[str] | None = (), aliases: Mapping[str, str] = {}
) -> list[dict[str, str]]:
    """The rows under the first line that names all of `columns`, whatever its letter case and delimiter.

    `optional` columns may be missing or blank; None stands for all the others. Of those others, the ones that no
    alias leads to may share a heading, and their different values are joined.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        start, delimiter, headings = _find_header(path, lines, columns, aliases)
        places: dict[str, list[int]] = {}
        for place, name in enumerate(map(plain, headings)):
            if name and (optional is None or aliases.get(name, name) in (*columns, *optional)):
                places.setdefault(aliases.get(name, name), []).append(place)
        for name in (*columns, *(optional or ()), *aliases.values()):
            if len(typed := [repr(headings[place]) for place in places.get(name, ())]) > 1:
                raise DataError(f"{path} has two columns for {name}, {typed[0]} and {typed[1]}: rename or remove one")
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        rows = []
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            row = {name: _joined(cells, own) for name, own in places.items()}
            if blank := [column for column in columns if not row[column]]:
                raise DataError(f"{path}, line {start + reader.line_num}: no value for {blank[0]}")
            rows.append(row)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise DataError(f"{path}: {error}") from error
    if not rows:
        raise DataError(f"{path} has no rows under its header")
    return rows


def _joined(cells: list[str], places: list[int]) -> str:
    values = (cells[place].strip() for place in places if place < len(cells))
    return "; ".join(dict.fromkeys(filter(None, values)))


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The number of lines up to its end, its delimiter, and its headings as typed."""
    for number in range(min(len(lines), _MAX_TITLE_LINES)):
        for delimiter in DELIMITERS:
            length, headings = _first_row(lines[number : number + _MAX_TITLE_LINES], delimiter)
            if set(columns) <= {aliases.get(name, name) for name in map(plain, headings)}:
                return number + length, delimiter, headings
    raise DataError(f"{path}: found no header with the columns {', '.join(columns)}")


def _first_row(lines: list[str], delimiter: str) -> tuple[int, list[str]]:
    """A wrapped heading spans lines, but a stray quote must not."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return 1, next(csv.reader(lines[:1], delimiter=delimiter, skipinitialspace=True))
    return reader.line_num, cells
