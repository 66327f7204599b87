"""Reading a label file, also after a spreadsheet has saved it."""

import csv
from collections.abc import Sequence
from pathlib import Path

from xcad.errors import DataError

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50


def read_table(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """The rows under the first line that names all of `columns`, whatever its letter case and delimiter."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        start, delimiter, header = _find_header(path, lines, columns)
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        rows = []
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            row = dict(zip(header, map(str.strip, cells), strict=False))
            if blank := [column for column in columns if not row.get(column)]:
                raise DataError(f"{path}, line {start + 1 + reader.line_num}: no value for {blank[0]}")
            rows.append({column: row[column] for column in columns})
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise DataError(f"{path}: {error}") from error
    if not rows:
        raise DataError(f"{path} has no rows under its header")
    return rows


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            if set(columns) <= set(header):
                if repeated := [column for column in columns if header.count(column) > 1]:
                    raise DataError(f"{path} has two columns named {repeated[0]}")
                return number, delimiter, header
    raise DataError(f"{path}: found no header with the columns {', '.join(columns)}")
