"""Results as a CSV file, which holds only whole rows at any moment."""

import codecs
import csv
import errno
import io
import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from xcad.batch import is_own_table
from xcad.errors import XcadError
from xcad.files import first_bytes, same_file, write_atomically
from xcad.result import Result

_BEFORE = ("image", "flagged", "status", "malignancy_score", "threshold", "diagnosis", "diagnosis_name")
_AFTER = ("sentence", "warnings", "reason_code", "reason", "output", "time", "model", "model_sha256")

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TAKEN_AS_TEXT = re.compile(
    r"[\t\r\n]|\s*([=+\-@]|(\d+([.,]\d*)?(e[-+]?\d+)?%?|\d{1,4}([-/.:]\d{1,4}){1,2}|true|false)\s*$)", re.IGNORECASE
)

_OTHER_HEADER = "lacks this model's header: it has other columns, other separators than commas, or text above them"

_Cell = str | float | bool | None


def check_replaceable(path: Path, inputs: Iterable[str]) -> None:
    """Refuse to put the table in the place of an input, or of a photograph that a wildcard put after --csv."""
    if not path.exists():
        return
    if not path.is_file():
        raise XcadError(f"{path}: the CSV must be a regular file")
    if any(same_file(path, other) for other in inputs):
        raise XcadError(f"--csv {path} would overwrite an input", "bad_argument")
    if path.suffix.lower() != ".csv" and path.stat().st_size and not is_own_table(path):
        raise XcadError(f"--csv {path} would overwrite a file that is not a CSV", "bad_argument")


class Spreadsheet:
    """With `extend`, the rows of an earlier run are kept."""

    def __init__(self, path: Path, codes: Sequence[str], extend: bool = False) -> None:
        self.path, self._codes = path, codes
        classes = [f"class_{code}" if code in _BEFORE + _AFTER else code for code in codes]
        self._header = "\ufeff".encode() + _line(
            [*_BEFORE, *classes, *_AFTER]
        )  # Excel reads UTF-8 only after this mark
        if extend and self._has_other_columns():
            raise XcadError(f"--csv {path} {_OTHER_HEADER}; name another file", "bad_argument")
        try:
            self._file = self._open(extend)  # held open, so that a spreadsheet can't lock it in mid-run
        except OSError as error:
            causes = "Is it open in another program, or is its folder read-only?"
            raise XcadError(f"{path}: can't be written: {error.strerror}. {causes}") from error

    def add(self, result: Result, output: str | None, time: datetime) -> None:
        flag, diagnosis, reason = result.malignancy, result.diagnosis, result.reason
        cells: dict[str, _Cell] = {
            "image": result.image,
            "status": result.status,
            "sentence": result.sentence,
            "warnings": " ".join(warning.code for warning in result.warnings),
            "output": output,
            "time": time.isoformat(timespec="seconds"),
            "model": f"{result.model.name} {result.model.version}",
            "model_sha256": result.model.sha256,
        }
        if flag is not None:
            cells |= {"flagged": flag.flagged, "malignancy_score": flag.score, "threshold": flag.threshold}
        if diagnosis is not None:
            cells |= {"diagnosis": diagnosis.code, "diagnosis_name": diagnosis.name}
        if reason is not None:
            cells |= {"reason_code": reason.code, "reason": reason.message}
        scores = map((result.probabilities or {}).get, self._codes)
        self._append(_line([*map(cells.get, _BEFORE), *scores, *map(cells.get, _AFTER)]))

    def close(self) -> None:
        self._file.close()

    def _has_other_columns(self) -> bool:
        return self._start().splitlines()[:1] not in ([], _plain(self._header).splitlines())

    def _start(self) -> bytes:
        return _plain(first_bytes(self.path, 2 * len(self._header)))

    def _open(self, extend: bool) -> io.FileIO:
        if self.path.exists():
            self.path.open("ab").close()  # replacing a file would ignore its write protection
        if not (extend and first_bytes(self.path, 1)):
            write_atomically(self.path.resolve(), self._header)
        return self.path.open("a+b", buffering=0)

    def _follow_the_name(self) -> None:
        """Editors save by replacing the file, and rows added to the one held open would then be lost."""
        if not (self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))):
            replaced, self._file = self._file, self._open(extend=True)
            replaced.close()

    def _append(self, line: bytes) -> None:
        if self._has_other_columns():
            raise OSError(errno.ESTALE, f"it now {_OTHER_HEADER}")
        self._follow_the_name()
        if self._file.seek(0, io.SEEK_END) < len(self._header) and not self._start():  # blank, as after `echo >`
            self._file.truncate(0)
        end = self._file.seek(0, io.SEEK_END)
        self._file.seek(max(end - 1, 0))
        # Another program may have emptied the file, or saved it without its last line break.
        line = {b"": self._header, b"\n": b"", b"\r": b"\n"}.get(self._file.read(1), b"\r\n") + line
        try:
            while line:  # a disk that is nearly full takes a part
                line = line[self._file.write(line) :]
        except BaseException:
            self._file.truncate(end)
            raise


def _plain(start: bytes) -> bytes:
    """Without what other programs add or drop when they save the file."""
    return start.removeprefix(codecs.BOM_UTF8).replace(b'"', b"").strip()


def _line(cells: Iterable[_Cell]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_text, cells))
    return line.getvalue().encode("utf-8", "backslashreplace")


def _text(cell: _Cell) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if _NOT_TAKEN_AS_TEXT.match(cell) else cell
    return "" if cell is None else str(cell).lower()
