"""The folder of outputs: each image's files, under a name that is no other image's, and the index."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xcad.batch import OUTPUT_MARK
from xcad.bundle import Bundle
from xcad.errors import XcadError
from xcad.files import first_bytes, write_atomically
from xcad.images import read_pixels
from xcad.picture import DECODE_SIDE, encode_png, explanation
from xcad.result import Result

if TYPE_CHECKING:
    from xcad.report.index import Entry

_INDEX = "index"
_SIGNED = ("png", "html")  # these begin with the SHA-256 of the file that they explain
_SIGNED_BYTES = 512
_OPTIONAL = ("html", "sc.dcm", "sr.dcm")


class Outputs(NamedTuple):
    source_sha256: str
    files: dict[str, bytes]  # by ending
    dicom_failure: str | None = None
    remark: str | None = None


class OutputFolder:
    """`render` may run on several threads, and the rest on one."""

    def __init__(self, path: Path, bundle: Bundle, dicom: bool) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._bundle, self._dicom = path, bundle, dicom
        self.index = self.file(_INDEX, "html")
        self.has_reports = find_spec("jinja2") is not None
        self._entries: list[Entry] = []
        self._given: dict[str, str] = {}  # rows point to these names even after another program collects their files

    def file(self, name: str, ending: str) -> Path:
        return self.path / f"{name}{OUTPUT_MARK}{ending}"

    def render(self, result: Result, path: str, content: bytes, time: datetime) -> Outputs:
        """The files for a diagnosed image, whose own file holds `content`."""
        digest, photograph = hashlib.sha256(content).hexdigest(), read_pixels(content, min_side=DECODE_SIDE)
        files = {"png": encode_png(explanation(result, photograph, path), digest)}
        if self.has_reports:
            from xcad.dicom import patient_id
            from xcad.report import report_html

            page = report_html(result, photograph, self._bundle, path, patient_id(content), time, source_sha256=digest)
            files["html"] = page.encode("utf-8", "backslashreplace")
        if not self._dicom:
            return Outputs(digest, files)
        from xcad.dicom import is_dicom
        from xcad.dicom.results import dicom_results

        try:
            if not is_dicom(content):
                return Outputs(digest, files, remark="not a DICOM file, so it gets no DICOM results")
            picture = explanation(result, photograph, os.path.basename(path))  # a folder may bear a patient's name
            results = dicom_results(Path(path), result, np.asarray(picture), self._bundle)
            if Path(path).read_bytes() != content:  # they would put this diagnosis in another image's study
                raise XcadError("the file has changed since it was diagnosed")
        except (OSError, XcadError) as error:
            return Outputs(digest, files, dicom_failure=f"no DICOM results: {error}")
        return Outputs(digest, files | results)

    def free_name(self, wanted: str, outputs: Outputs, plain: str | None = None) -> str:
        """`wanted`, or else `plain` with a number if need be: cameras use their names again, for other patients.

        `plain` is `wanted` without the number that it may have got in this batch.
        """
        plain = plain or wanted
        names: Iterator[str] = itertools.chain([wanted, plain], (f"{plain}-{number}" for number in itertools.count(2)))
        source = outputs.source_sha256
        unused = (name for name in names if name.lower() != _INDEX and self._given.get(name, source) == source)
        name = next(name for name in unused if self._is_free(name, outputs))
        self._given[name] = source
        return name

    def left_over(self, name: str, outputs: Outputs) -> list[Path]:
        """An earlier run's files that these outputs don't replace, and may contradict."""
        paths = (self.file(name, ending) for ending in _OPTIONAL if ending not in outputs.files)
        return list(filter(os.path.isfile, paths))

    def add_to_index(self, result: Result, name: str | None) -> None:
        if self.has_reports:
            from xcad.report.index import entry_for

            self._entries.append(entry_for(result, name and f"{name}{OUTPUT_MARK}html"))

    def is_in_old_index(self) -> bool:
        """Whether an earlier run's index links to a report that this run has replaced."""
        index = first_bytes(self.index, -1)
        return any(f'href="{entry.link}"'.encode() in index for entry in self._entries if entry.link)

    def write_index(self, not_reached: int = 0) -> None:
        from xcad.report.index import index_html

        pieces = index_html(self._entries, self._bundle, datetime.now().astimezone(), not_reached)
        write_atomically(self.index, (piece.encode("utf-8", "backslashreplace") for piece in pieces))

    def _is_free(self, name: str, outputs: Outputs) -> bool:
        present = {ending for ending in (*_SIGNED, *outputs.files) if os.path.isfile(self.file(name, ending))}
        heads = [first_bytes(self.file(name, ending), _SIGNED_BYTES) for ending in _SIGNED if ending in present]
        return all(outputs.source_sha256.encode() in head for head in heads) if heads else not present
