"""Where xcad-infer's results go: the files first, so that a closed pipe loses none, then the terminal."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from xcad.commands.common import FAILED, UNSUITABLE, complain, printable
from xcad.examination import Examination
from xcad.files import write_atomically
from xcad.phrases import RESEARCH_NOTICE, SCORES_NOTICE
from xcad.result import Result
from xcad.taxonomy import Taxonomy
from xcad.terminal import describe

if TYPE_CHECKING:
    from xcad.outputs import OutputFolder, Outputs
    from xcad.spreadsheet import Spreadsheet


class Recorder:
    """An output that can't be written is reported and fails the run, but stops nothing else."""

    def __init__(
        self, taxonomy: Taxonomy, as_json: bool, folder: "OutputFolder | None", spreadsheet: "Spreadsheet | None"
    ) -> None:
        self.taxonomy, self.as_json, self.folder, self.spreadsheet = taxonomy, as_json, folder, spreadsheet
        self.counts: Counter[str] = Counter()
        self._warnings: Counter[str] = Counter()

    def record(self, examination: Examination) -> None:
        job, time, result, outputs = examination
        name = None if outputs is None else self._write(job.path, job.output, outputs)
        if self.folder is not None:
            self.folder.add_to_index(result, name)
        self.counts.update([result.status, "all"])
        self.counts["flagged"] += result.malignancy is not None and result.malignancy.flagged
        self.counts["warned"] += bool(result.warnings)
        self._warnings.update(warning.code for warning in result.warnings)
        if self.spreadsheet is not None:
            with self._writing(self.spreadsheet.path):
                self.spreadsheet.add(result, name, time)
        self._show(result)

    def write_index(self, not_reached: int = 0) -> None:
        if self.folder is not None and self.folder.has_reports and self.counts["all"]:
            with self._writing(self.folder.index):
                self.folder.write_index(not_reached)

    def check_old_index(self) -> None:
        if self.folder is not None and self.folder.is_in_old_index():
            _warn_of_old(self.folder.index)

    def show_notices(self) -> None:
        if not self.as_json:
            _print(f"{SCORES_NOTICE}\n{RESEARCH_NOTICE}")

    def summarise(self, not_reached: int = 0) -> None:
        counts = self.counts
        kinds = ", ".join(f"{count} {code}" for code, count in self._warnings.most_common())
        extras = {
            "flagged as possibly malignant": counts["flagged"],
            f"with warnings ({kinds})": counts["warned"],
            "not reached": not_reached,
            "outputs not written": counts["unwritten"],
        }
        more = "".join(f"; {count} {what}" for what, count in extras.items() if count)
        complain(f"{counts['ok']} diagnosed, {counts['unsuitable']} unsuitable, {counts['error']} failed{more}.")

    @property
    def exit_status(self) -> int:
        if self.counts["error"] or self.counts["unwritten"]:
            return FAILED
        return UNSUITABLE if self.counts["unsuitable"] else 0

    def _write(self, image: str, wanted: str, outputs: "Outputs") -> str | None:
        """The name that the files got; None unless all were written."""
        assert self.folder is not None
        for message in filter(None, (outputs.remark, outputs.dicom_failure)):
            complain(f"{image}: {message}")
        self.counts["unwritten"] += outputs.dicom_failure is not None
        plain = os.path.join(os.path.dirname(wanted), os.path.basename(image))
        name = self.folder.free_name(wanted, outputs, plain)
        for ending, content in outputs.files.items():
            path = self.folder.file(name, ending)
            try:
                write_atomically(path, content)
            except OSError as error:
                self._unwritten(path, error)
                return None
        if name != plain:
            complain(f"{image}: its name is taken, so its outputs are {self.folder.file(name, '*')}")
        for path in self.folder.left_over(name, outputs):
            _warn_of_old(path)
        return name

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._unwritten(path, error)

    def _unwritten(self, path: Path, error: OSError) -> None:
        self.counts["unwritten"] += 1
        complain(f"{path}: can't be written: {error.strerror}")

    def _show(self, result: Result) -> None:
        if self.as_json:
            _print(json.dumps(result.to_dict()))
        if result.reason is not None:
            verdict = "not diagnosed. " if result.status == "unsuitable" else ""
            complain(f"{result.image}: {verdict}{result.reason.message}")
        elif not self.as_json:
            ascii_only = not sys.stdout.encoding.lower().startswith("utf")
            _print(f"{printable(str(result.image))}\n{describe(result, self.taxonomy, ascii_only)}\n")


def _warn_of_old(path: Path) -> None:
    complain(f"{path} is from an earlier run, and may give another result")


def _print(text: str) -> None:
    try:
        typer.echo(text)
    except OSError:
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again at exit, and prints the exception
        raise
