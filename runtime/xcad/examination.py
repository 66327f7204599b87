"""One file of a batch: its result and its outputs. A failure is a result too, so that the batch goes on."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from xcad.batch import Job
from xcad.diagnoser import Diagnoser
from xcad.errors import ImageError, XcadError
from xcad.files import Stamp, stamp_of
from xcad.interpretation import model_info
from xcad.result import Notice, Result

if TYPE_CHECKING:
    from xcad.outputs import OutputFolder, Outputs


class Examination(NamedTuple):
    job: Job
    time: datetime
    result: Result
    outputs: "Outputs | None" = None


def examine(diagnoser: Diagnoser, folder: "OutputFolder | None", force: bool, job: Job) -> Examination:
    time, started, stamp = datetime.now().astimezone(), perf_counter(), stamp_of(job.path)
    try:
        if job.error is not None:
            raise job.error
        result = replace(diagnoser.diagnose(job.content or job.path, force=force), image=job.path)
        if folder is None or result.status != "ok":
            return Examination(job, time, result)
        content = job.content or _read_unchanged(job.path, stamp)
        return Examination(job, time, result, folder.render(result, job.path, content, time))
    except XcadError as error:
        return Examination(job, time, failure(diagnoser, error, job.path, perf_counter() - started))


def failure(diagnoser: Diagnoser, error: XcadError, image: str | None = None, seconds: float = 0) -> Result:
    return Result(
        image=image,
        status="error",
        reason=Notice(error.code, str(error)),
        model=model_info(diagnoser._bundle),
        backend=diagnoser._backend.info,
        views=diagnoser._views,
        timings_ms={"total": round(1000 * seconds, 3)},
    )


def _read_unchanged(path: str, stamp: Stamp | None) -> bytes:
    """A report must never show one photograph with another's diagnosis."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ImageError(f"can't be read: {error.strerror}", "unreadable_file") from error
    if stamp_of(path) != stamp:
        raise ImageError("the file changed while it was being diagnosed", "unreadable_file")
    return content
