"""xcad-bench service"""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from statistics import median
from typing import Annotated

import typer

from xcad import Diagnoser, XcadError
from xcad.backends.selection import BackendChoice, PrecisionChoice, default_threads
from xcad.bundle import DEFAULT_MODEL
from xcad.commands.common import JsonOption, ModelOption, ThreadsOption
from xcad_benchmarks.latency.timing import Schedule, Task, time_interleaved
from xcad_benchmarks.service.cases import UPLOAD_MIB, good_cases
from xcad_benchmarks.service.load import measure_load
from xcad_benchmarks.service.process import Service, started_service
from xcad_benchmarks.tables import Figure, Report, show

_PICTURES = 31  # a prime, so that requests in hand together rarely share one
_MAX_RATIO = 1.4


def service(
    model: ModelOption = DEFAULT_MODEL,
    backend: BackendChoice = "auto",
    precision: PrecisionChoice = "auto",
    threads: ThreadsOption = None,
    rounds: Annotated[int, typer.Option(min=1, help="In each, both sides are timed for a quarter of a second.")] = 20,
    clients: Annotated[int, typer.Option(min=1, max=256)] = 16,
    requests: Annotated[int, typer.Option(min=10, max=10**6, help="Under load; a tenth of them are bad.")] = 5000,
    as_json: JsonOption = False,
) -> None:
    """Time xcad-serve against the library, and check its answers and its memory under load."""
    threads = threads or default_threads()
    with Diagnoser(model, backend, precision, threads=threads) as diagnoser:
        bundle, ran = diagnoser._bundle, diagnoser._backend.info
        options = [f"--model={bundle.folder}", f"--backend={ran.name}", f"--precision={ran.precision}"]
        with started_service([*options, f"--threads={threads}", f"--max-upload={UPLOAD_MIB}"]) as started:
            good = good_cases(diagnoser, min(_PICTURES, requests))
            figures = _latency(diagnoser, started, [case.content for case in good], rounds)
            figures += measure_load(started, good, clients, requests)
    title = f"xcad-serve on loopback, {ran.name} {ran.precision}, {threads} threads, drawn JPEGs of 600×450"
    show(f"{title}; then {clients} clients, {requests} requests", Report(figures), as_json, bundle)


def _latency(diagnoser: Diagnoser, service: Service, contents: Sequence[bytes], rounds: int) -> list[Figure]:
    """The client's time includes parsing the JSON."""
    with closing(service.connect()) as client:

        def by_service(content: bytes) -> None:
            if (status := client.diagnose(content, "force=true").status) != 200:
                raise XcadError(f"the service answered a good image with status {status}")

        tasks: list[Task] = [(partial(diagnoser.diagnose, force=True), contents), (by_service, contents)]
        library, served = (median(samples.milliseconds) for samples in time_interleaved(tasks, Schedule(rounds)))
    return [
        Figure("Library call, median ms", library, ".2f"),
        Figure("One client, median ms", served, ".2f"),
        Figure("Service / library", served / library, ".2f", at_most=_MAX_RATIO),
    ]
