"""xcad-infer"""

import os
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated

import cv2
import typer

from xcad.backends.selection import BackendChoice, PrecisionChoice, default_threads
from xcad.bundle import DEFAULT_MODEL
from xcad.commands.common import EnginesOption, ModelOption, RebuildOption, ThreadsOption, complain, make_app, run
from xcad.commands.recorder import Recorder
from xcad.commands.runs import keeps_earlier, plan_batch, run_batch, run_watch
from xcad.diagnoser import Diagnoser
from xcad.errors import XcadError
from xcad.examination import examine
from xcad.extras import needs_extra
from xcad.files import same_file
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
    precision: Annotated[
        PrecisionChoice, typer.Option(help="auto is fp16 on a GPU, and int8 on a CPU if the model has it.")
    ] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each image.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Write a row for each image here.", dir_okay=False)] = None,
    out: Annotated[Path | None, typer.Option(help="Write pictures and reports here.", file_okay=False)] = None,
    dicom: Annotated[bool, typer.Option("--dicom", help="With --out, also write DICOM results.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Diagnose each new capture in the folders.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Diagnose an unsuitable image, with a warning.")] = False,
    views: Annotated[int, typer.Option(min=1, max=8, help="Average this many flipped and rotated views.")] = 1,
    threads: ThreadsOption = None,
    engines: EnginesOption = None,
    rebuild: RebuildOption = True,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")] = False,
) -> None:
    """Diagnose lesions and explain each decision. Research software, not a certified medical device."""
    _check_call(images, out, dicom, watch)
    jobs = plan_batch([] if watch else images, csv, with_outputs=out is not None)
    if csv is not None:
        from xcad.spreadsheet import Spreadsheet, check_replaceable

        check_replaceable(csv, (job.path for job in jobs))
        if as_json and same_file(csv, "/dev/stdout"):
            raise XcadError(f"--csv {csv} would overwrite the JSON, which goes to the same file", "bad_argument")
    threads = threads or default_threads()
    workers = max(min(threads, len(jobs)), 1)
    cv2.setNumThreads(threads // workers)  # a setting of the whole process, so not the library's to change
    with ExitStack() as stack:
        diagnoser = Diagnoser(
            model, backend, precision, threads=threads, workers=workers, engines=engines, rebuild=rebuild, views=views
        )
        bundle = stack.enter_context(diagnoser)._bundle
        folder = spreadsheet = None
        if out is not None:
            from xcad.outputs import OutputFolder

            folder = OutputFolder(out, bundle, dicom)
            if not folder.has_reports:
                complain('For HTML reports too, run this in xcad\'s source folder: pip install ".[report]"')
        if csv is not None and (watch or not keeps_earlier(csv, jobs)):
            spreadsheet = stack.enter_context(closing(Spreadsheet(csv, bundle.taxonomy.codes, extend=watch)))
        recorder = Recorder(bundle.taxonomy, as_json, folder, spreadsheet)
        work = partial(examine, diagnoser, folder, force)
        if watch:
            run_watch(images, work, recorder)
        else:
            run_batch(jobs, work, workers, recorder, summed_up=len(images) > 1 or os.path.isdir(images[0]))
    raise typer.Exit(recorder.exit_status)


def _check_call(images: list[str], out: Path | None, dicom: bool, watch: bool) -> None:
    """Fail now, not at the first image that needs what is missing."""
    if dicom:
        if out is None:
            raise XcadError("--dicom needs --out DIR, for the files that it writes", "bad_argument")
        with needs_extra("dicom"):
            import_module("xcad.dicom.results")
    if watch:
        if others := [path for path in images if not os.path.isdir(path)]:
            raise XcadError(f"--watch needs folders, and {others[0]} is not one", "bad_argument")
        with needs_extra("watch"):
            import_module("xcad.watching")


def main() -> None:
    run(app)
