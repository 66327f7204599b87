"""xcad-bench"""

import json
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from xcad.backends.selection import BackendChoice, default_threads
from xcad.bundle import DEFAULT_MODEL, Bundle
from xcad.commands.common import (
    DataFolder,
    JsonOption,
    ModelOption,
    ThreadsOption,
    complain,
    make_app,
    needs_extra,
    run,
)
from xcad.errors import XcadError
from xcad.files import same_file, write_atomically
from xcad_benchmarks.evaluation_commands import ablation, accuracy, explanations, robustness, sentences
from xcad_benchmarks.latency import report
from xcad_benchmarks.latency.run import Options, measure_latency
from xcad_benchmarks.latency.timing import Schedule
from xcad_benchmarks.options import DataSetOption, SplitOption
from xcad_benchmarks.service.command import service
from xcad_benchmarks.splits import load_for_scoring, name_data_set
from xcad_benchmarks.tables import Report, show
from xcad_training.datasets import in_split

app = make_app("Measure xcad on this machine.")


@app.command()
def latency(
    images: Annotated[
        list[Path] | None, typer.Argument(help="Default: drawn JPEGs of 600×450 and 6000×4000.", metavar="[IMAGE...]")
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    backend: Annotated[BackendChoice, typer.Option(help="auto times every usable one.")] = "auto",
    threads: ThreadsOption = None,
    peers: Annotated[bool, typer.Option(help="Time the peers that are installed, too.")] = True,
    rounds: Annotated[int, typer.Option(min=1, help="In each, everything is timed for a quarter of a second.")] = 10,
    duration: Annotated[float, typer.Option(min=0, max=86400, help="Go on for at least this many seconds.")] = 0,
    interval: Annotated[float, typer.Option(min=0, max=3600, help="Idle seconds before each image.")] = 0,
    folder: Annotated[int, typer.Option(min=0, max=10**6, help="Images in the folder test; 0 skips it.")] = 1000,
    soak: Annotated[int, typer.Option(min=0, max=10**6, help="Also take the peak memory for this many images.")] = 0,
    chart: Annotated[Path, typer.Option(dir_okay=False, help="A PNG file, if matplotlib is there.")] = Path(
        "latency.png"
    ),
    compare: Annotated[Path | None, typer.Option(help="An earlier run's JSON.", metavar="OLD.json")] = None,
    as_json: JsonOption = False,
) -> None:
    """Time each usable backend beside its peers."""
    if any(same_file(chart, path) for path in filter(None, [*(images or []), compare])):
        raise XcadError(f"the chart would replace {chart}, which is an input: choose another --chart", "bad_argument")
    old = None if compare is None else report.read_summary(compare)
    options = Options(backend, threads or default_threads(), peers, Schedule(rounds, duration, interval), folder, soak)
    measured = measure_latency(Bundle(model), images or [], options)
    if old is not None:
        measured["comparison"] = report.compare(old, report.summarise(measured))
    if as_json:
        typer.echo(json.dumps(measured))
    else:
        report.print_report(measured)
        if old is not None:
            report.print_comparison(measured["comparison"])
    if find_spec("matplotlib") is None:
        complain("No chart: matplotlib is not installed.")
    else:
        from xcad_benchmarks.latency.chart import chart_png

        write_atomically(chart, chart_png(measured))
        complain(f"Chart: {chart}")


@app.command()
def parity(
    data: DataFolder,
    data_set: DataSetOption = None,
    split: SplitOption = "test",
    model: ModelOption = DEFAULT_MODEL,
    checkpoint: Annotated[Path | None, typer.Option(help="Default: rebuild PyTorch's model from the bundle.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the fp32 graphs with PyTorch, and INT8 with fp32."""
    bundle = Bundle(model)
    data_set = name_data_set(bundle, data_set)
    # Training images will do too: both sides get the same.
    samples = in_split(load_for_scoring(bundle, data, data_set, split), split)
    with needs_extra("export"):
        from xcad_benchmarks.parity import measure_parity

    figures = measure_parity(bundle, samples, checkpoint, default_threads())
    show(f"{data_set} {split}, {len(samples)} images, on the CPU", Report(figures), as_json, bundle)


for command in (accuracy, robustness, explanations, sentences, ablation, service):
    app.command()(command)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that its servers and files go too
    run(app)
