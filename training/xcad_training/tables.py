"""Reading a label file, also after a spreadsheet has saved it."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from xcad.errors import DataError

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50


def plain(text: str) -> str:
    """The same for every way of typing a heading or a term."""
    return "_".join(text.casefold().replace("-", " ").replace("_", " ").split())


def read_table(
    path: Path, columns: Sequence[str], optional: Sequence[str] | None = (), aliases: Mapping[str, str] = {}
) -> list[dict[str, str]]:
    """The rows under the first line that names all of `columns`, whatever its letter case and delimiter.

    `optional` columns may be missing or blank; None stands for all the others.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        start, delimiter, header = _find_header(path, lines, columns, aliases)
        kept = [name for name in header if name and (optional is None or name in (*columns, *optional))]
        if repeated := [name for name in kept if kept.count(name) > 1]:
            raise DataError(f"{path} has two columns for {repeated[0]}")
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        rows = []
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            row = dict(zip(header, map(str.strip, cells), strict=False))
            if blank := [column for column in columns if not row.get(column)]:
                raise DataError(f"{path}, line {start + 1 + reader.line_num}: no value for {blank[0]}")
            rows.append({name: row.get(name, "") for name in kept})
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise DataError(f"{path}: {error}") from error
    if not rows:
        raise DataError(f"{path} has no rows under its header")
    return rows


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [aliases.get(name, name) for name in map(plain, cells)]
            if set(columns) <= set(header):
                return number, delimiter, header
    raise DataError(f"{path}: found no header with the columns {', '.join(columns)}")
