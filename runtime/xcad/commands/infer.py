"""xcad-infer"""

import json
import sys
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from xcad.backends.selection import BackendChoice, PrecisionChoice, default_threads
from xcad.batch import OUTPUT_MARK, Job, find_jobs, in_order
from xcad.bundle import DEFAULT_MODEL
from xcad.commands.common import (
    FAILED,
    UNSUITABLE,
    EnginesOption,
    ModelOption,
    RebuildOption,
    ThreadsOption,
    complain,
    make_app,
    printable,
    run,
)
from xcad.diagnoser import Diagnoser
from xcad.errors import XcadError
from xcad.files import write_atomically
from xcad.images import read_pixels
from xcad.interpretation import model_info
from xcad.phrases import RESEARCH_NOTICE, SCORES_NOTICE
from xcad.result import Notice, Result
from xcad.terminal import describe
from xcad.version import __version__

app = make_app()


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"xcad {__version__}")
        raise typer.Exit


@app.command(
    epilog="Exit status: 0 if all are diagnosed, 1 on any error, 2 for a wrong call, else 3 if any is unsuitable."
)
def infer(
    images: Annotated[
        list[str], typer.Argument(help="Image files, or folders to search.", metavar="IMAGE_OR_FOLDER...")
    ],
    model: ModelOption = DEFAULT_MODEL,
    backend: Annotated[BackendChoice, typer.Option(help="auto tries tensorrt, cuda, then cpu.")] = "auto",
    precision: Annotated[PrecisionChoice, typer.Option(help="auto is fp16 on a GPU and int8 on a CPU.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each image.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write a picture of each explanation here.", file_okay=False)] = None,
    force: Annotated[bool, typer.Option("--force", help="Diagnose an unsuitable image, with a warning.")] = False,
    threads: ThreadsOption = None,
    engines: EnginesOption = None,
    rebuild: RebuildOption = True,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")] = False,
) -> None:
    """Diagnose skin lesions and explain each decision. Research software, not a certified medical device."""
    jobs = find_jobs(images)
    threads = threads or default_threads()
    workers = min(threads, len(jobs))
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    with (
        Diagnoser(
            model, backend, precision, threads=threads, workers=workers, engines=engines, rebuild=rebuild
        ) as diagnoser,
        closing(in_order(partial(_process, diagnoser, out, force), jobs, workers)) as outcomes,
    ):
        for result, write_failure in outcomes:
            _show(diagnoser, result, as_json)
            counts[result.status] += 1
            if write_failure is not None:
                complain(write_failure)
                counts["unwritten"] += 1
    if counts["ok"] and not as_json:
        typer.echo(f"{SCORES_NOTICE}\n{RESEARCH_NOTICE}")
    if len(jobs) > 1:
        unwritten = f"; {counts['unwritten']} without a picture" if counts["unwritten"] else ""
        complain(f"{counts['ok']} diagnosed, {counts['unsuitable']} unsuitable, {counts['error']} failed{unwritten}.")
    raise typer.Exit(FAILED if counts["error"] or counts["unwritten"] else UNSUITABLE if counts["unsuitable"] else 0)


def _process(diagnoser: Diagnoser, out: Path | None, force: bool, job: Job) -> tuple[Result, str | None]:
    """The result, and what went wrong with its picture, if anything."""
    result = _diagnose(diagnoser, job, force)
    if out is None or result.status != "ok":
        return result, None
    from xcad.picture import PANEL, explanation_png

    path = out / f"{job.output}{OUTPUT_MARK}png"
    try:
        write_atomically(path, explanation_png(result, read_pixels(job.path, min_side=PANEL), job.path))
    except (OSError, XcadError) as error:
        return result, f"{path}: can't be written: {getattr(error, 'strerror', error)}"
    return result, None


def _diagnose(diagnoser: Diagnoser, job: Job, force: bool) -> Result:
    started = time.perf_counter()
    try:
        if job.error is not None:
            raise job.error
        return diagnoser.diagnose(job.path, force=force)
    except XcadError as error:
        return Result(
            image=job.path,
            status="error",
            reason=Notice(error.code, str(error)),
            model=model_info(diagnoser._bundle),
            backend=diagnoser._backend.info,
            timings_ms={"total": round(1000 * (time.perf_counter() - started), 3)},
        )


def _show(diagnoser: Diagnoser, result: Result, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(result.to_dict()))
    if result.reason is not None:
        complain(f"{result.image}: {'not diagnosed. ' if result.status == 'unsuitable' else ''}{result.reason.message}")
    elif not as_json:
        ascii_only = not sys.stdout.encoding.lower().startswith("utf")
        typer.echo(f"{printable(str(result.image))}\n{describe(result, diagnoser._bundle.taxonomy, ascii_only)}\n")


def main() -> None:
    run(app)
