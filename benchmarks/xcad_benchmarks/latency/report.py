"""Showing a latency run: as tables, and beside an earlier run."""

import json
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from xcad.errors import DataError
from xcad_benchmarks.latency.run import FORMAT
from xcad_benchmarks.latency.targets import figures
from xcad_benchmarks.tables import print_figures, print_table

_MAX_BYTES = 512 * 2**20


class Summary(NamedTuple):
    conditions: dict[str, Any]
    measures: dict[str, float]  # in each, less is better


def print_report(report: dict[str, Any]) -> None:
    print_table(
        "Conditions", ["", ""], [(key, str(value)) for key, value in report["conditions"].items() if value is not None]
    )
    columns = {
        "p50 ms": "p50_ms",
        "p90 ms": "p90_ms",
        "p99 ms": "p99_ms",
        "Images/s": "images_per_second",
        "Drift": "drift",
    }
    rows = [
        [row["work"], row["name"], *(f"{row[key]:.2f}" for key in columns.values()), str(len(row["samples_ms"]))]
        for row in report["timings"]
    ]
    print_table("To the whole result", ["From", "", *columns, "Calls"], rows)
    stages = report["stages_ms"]
    rows = [
        [stage, *(f"{each[stage]:.2f} ms, {each[stage] / sum(each.values()):.0%}" for each in stages.values())]
        for stage in next(iter(stages.values()))
    ]
    print_table("Stages, from the smallest files", ["", *stages], rows)
    rows = [
        [
            name,
            str(count),
            f"{median(run['seconds']):.2f}",
            f"{count / median(run['seconds']):.1f}",
            _number(run["peak_mb"], ".0f"),
        ]
        for name, count, run in _processes(report)
    ]
    print_table("Whole processes, from a cold start", ["", "Images", "Seconds", "Images/s", "Peak MB"], rows)
    rows = [
        [name, each["sensor"] or "none", each["power_mode"] or "n/a", _number(each["joules_per_image"], ".3f")]
        for name, each in report["energy"].items()
    ]
    print_table("Energy", ["", "Sensor", "Power mode", "Joules an image"], rows)
    if report["skipped"]:
        print_table("Skipped", ["", "Why"], report["skipped"].items())
    if targets := list(figures(report)):
        print_figures("Targets, as set for the shipped dermoscopy model", targets)


def _number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def _processes(report: dict[str, Any]) -> list[tuple[str, int, dict[str, Any]]]:
    batches = [{"images": 1, "runs": report["cold_start"]}, *filter(None, (report["folder"], report["soak"]))]
    return [(name, batch["images"], run) for batch in batches for name, run in batch["runs"].items()]


def summarise(report: dict[str, Any]) -> Summary:
    conditions = dict(report["conditions"])
    measures = {f"{row['work']}, {row['name']}: p50 ms": float(row["p50_ms"]) for row in report["timings"]}
    for name, count, run in _processes(report):
        measures[f"process of {count}, {name}: seconds"] = float(median(run["seconds"]))
        measures[f"process of {count}, {name}: peak MB"] = float(run["peak_mb"] or 0)
    for name, each in report["energy"].items():
        conditions[f"power mode, {name}"] = each["power_mode"]
        measures[f"{name}: joules an image"] = float(each["joules_per_image"] or 0)
    return Summary(conditions, {name: value for name, value in measures.items() if value})


def read_summary(path: Path) -> Summary:
    if path.stat().st_size > _MAX_BYTES:
        raise DataError(f"{path} is past the limit of {_MAX_BYTES // 2**20} MiB")
    try:
        report = json.loads(path.read_bytes())
        if report["format"] > FORMAT:
            raise DataError(f"{path} has format {report['format']}; this xcad reads up to {FORMAT}. Upgrade xcad")
        return summarise(report)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise DataError(f"{path} is not the output of xcad-bench latency --json ({cause})") from error


def compare(old: Summary, new: Summary) -> dict[str, Any]:
    def pairs(before: dict[str, Any], after: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return {key: {"old": before.get(key), "new": after.get(key)} for key in after | before}

    differing = {key: pair for key, pair in pairs(old.conditions, new.conditions).items() if pair["old"] != pair["new"]}
    return {"conditions_that_differ": differing, "measures": pairs(old.measures, new.measures)}


def print_comparison(comparison: dict[str, Any]) -> None:
    rows = [
        [name, _number(old, ".2f"), _number(new, ".2f"), f"{new / old - 1:+.1%}" if old and new else ""]
        for name, pair in comparison["measures"].items()
        for old, new in [pair.values()]
    ]
    print_table("Against the earlier run", ["", "Old", "New", "Change"], rows)
    rows = [[key, *map(str, pair.values())] for key, pair in comparison["conditions_that_differ"].items()]
    print_table("Conditions that differ", ["", "Old", "New"], rows or [["none", "", ""]])
