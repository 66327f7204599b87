"""One run of the latency benchmark, from the options to the report."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from xcad import __version__
from xcad.backends.selection import BackendChoice, Request, open_backend
from xcad.bundle import Bundle, file_sha256
from xcad.log import logger
from xcad.machine import describe_machine, package_versions
from xcad_benchmarks.latency import names, processes
from xcad_benchmarks.latency.lineup import Lineup, assemble
from xcad_benchmarks.latency.pictures import group_by_size, write_drawn
from xcad_benchmarks.latency.sensors import find_sensor, measure_energy
from xcad_benchmarks.latency.stages import Stages
from xcad_benchmarks.latency.targets import figures
from xcad_benchmarks.latency.timing import Samples, Schedule, Task, time_interleaved, wait_until_quiet
from xcad_training.samples import read_named

FORMAT = 1

_ENERGY_SECONDS, _MAX_COLD_STARTS, _MAX_FOLDER_RUNS = 3, 5, 3


@dataclass(frozen=True)
class Options:
    backend: BackendChoice
    threads: int
    peers: bool
    schedule: Schedule
    folder: int  # images
    soak: int


def measure_latency(bundle: Bundle, images: Sequence[Path], options: Options) -> dict[str, Any]:
    cv2.setNumThreads(options.threads)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        groups = group_by_size(images or write_drawn(scratch))
        smallest = next(iter(groups.values()))
        lineup = assemble(bundle, options.backend, options.threads, options.peers, smallest, stack)
        stages = {}
        for key, contender in lineup.ours.items():
            backend = stack.enter_context(closing(open_backend(bundle, Request(*key, options.threads))))
            stages[contender.name] = Stages(bundle, backend)
        report = {
            "format": FORMAT,
            "conditions": _conditions(bundle, groups, options),
            "skipped": lineup.skipped,
            "probability_moved": lineup.moved,
            "timings": _time_all(lineup, stages, groups, options.schedule),
        }
        wait_until_quiet()
        report["stages_ms"] = {name: each.measure(smallest, options.schedule.rounds) for name, each in stages.items()}
        report["energy"] = {
            contender.name: measure_energy(
                find_sensor(backend != "cpu"),
                partial(contender.from_file, smallest[0]),
                options.schedule.interval,
                _ENERGY_SECONDS,
            )
            for (backend, _), contender in lineup.ours.items()
        }
        report |= _run_processes(bundle, lineup, smallest, scratch, options)
    report["targets"] = [figure.to_dict() for figure in figures(report)]
    return report


def _conditions(bundle: Bundle, groups: dict[str, list[Path]], options: Options) -> dict[str, Any]:
    return {
        **describe_machine(),
        "threads": options.threads,
        **asdict(options.schedule),
        "images": {size: [file_sha256(path)[:8] for path in paths] for size, paths in groups.items()},
        "model": f"{bundle.name} {bundle.version} {bundle.sha256[:12]}",
        "xcad": __version__,
        **package_versions(),
    }


def _time_all(
    lineup: Lineup, stages: dict[str, Stages], groups: dict[str, list[Path]], schedule: Schedule
) -> list[dict[str, Any]]:
    """The smallest size is timed from arrays and files for everyone; larger ones from files, beside eager PyTorch."""
    size, smallest = next(iter(groups.items()))
    arrays, ours = [read_named(path) for path in smallest], list(lineup.ours.values())
    tasks: dict[tuple[str, str], Task] = {}
    for contender in ours + [peer for peer in lineup.peers if peer.name != names.PAPER]:
        tasks[f"{size} array", contender.name] = contender.from_array, arrays
        if contender.name in stages:  # straight after it, since a shared machine's speed changes within a round
            tasks[f"{size} array", names.floor(contender.name)] = stages[contender.name].encoder_alone, [None]
    for group, paths in groups.items():
        wanted = (names.EAGER, names.EAGER_GPU, names.PAPER) if group == size else (names.EAGER,)
        for contender in ours + [peer for peer in lineup.peers if peer.name in wanted]:
            tasks[f"{group} file", contender.name] = contender.from_file, paths
    logger.info("Timing %d ways in turn", len(tasks))
    timed = time_interleaved(list(tasks.values()), schedule)
    return [{"work": work, "name": name, **_summary(each)} for (work, name), each in zip(tasks, timed, strict=True)]


def _summary(samples: Samples) -> dict[str, Any]:
    times = np.array(samples.milliseconds)
    fifth = max(len(times) // 5, 1)
    return {
        **{f"p{percent}_ms": float(np.percentile(times, percent)) for percent in (50, 90, 99)},
        "images_per_second": float(1000 / times.mean()),
        "drift": float(np.median(times[-fifth:]) / np.median(times[:fifth])),  # above 1 where the device throttles
        "samples_ms": times.round(4).tolist(),
        "started_s": np.round(samples.started_s, 4).tolist(),
    }


def _run_processes(
    bundle: Bundle, lineup: Lineup, images: list[Path], scratch: Path, options: Options
) -> dict[str, Any]:
    model, threads, rounds = bundle.folder, options.threads, options.schedule.rounds
    logger.info("Timing whole processes")
    commands = {c.name: processes.infer_command(images[0], model, *key, threads) for key, c in lineup.ours.items()}
    if any(peer.name == names.EAGER for peer in lineup.peers):
        commands[names.SCRIPT] = processes.pytorch_command(images[0], model, threads)
    report: dict[str, Any] = {"cold_start": processes.run_in_turn(commands, min(rounds, _MAX_COLD_STARTS))}
    key, default = next(iter(lineup.ours.items()))
    for kind, count in (("folder", options.folder), ("soak", options.soak)):
        report[kind] = None
        if count:
            logger.info("Timing a folder of %d images", count)
            folder = processes.fill_folder(scratch, images, count)
            commands = {default.name: processes.infer_command(folder, model, *key, threads, "--json")}
            if kind == "folder":
                commands[names.LOOP] = processes.loop_command(folder, model, *key, threads)
            repeats = min(rounds, _MAX_FOLDER_RUNS) if kind == "folder" else 1
            report[kind] = {"images": count, "runs": processes.run_in_turn(commands, repeats)}
    return report
