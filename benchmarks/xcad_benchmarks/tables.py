"""Figures beside their targets, as tables or JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xcad.bundle import Bundle

FORMAT = 1

_PIPE_WIDTH = 160


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None  # None where there was nothing to measure it on
    style: str = ".3f"
    at_least: float | None = None
    at_most: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def met(self) -> bool | None:
        if self.value is None or (self.at_least is None and self.at_most is None):
            return None
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def to_dict(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in ("name", "value", "interval", "at_least", "at_most", "met")}


@dataclass(frozen=True)
class Row:
    name: str
    figures: Sequence[Figure]  # each named for its column
    remark: str = ""

    def to_dict(self) -> dict[str, object]:
        return {"name": self.name, "figures": [figure.to_dict() for figure in self.figures], "remark": self.remark}


@dataclass(frozen=True)
class Report:
    figures: Sequence[Figure] = ()
    tables: Mapping[str, Sequence[Row]] = field(default_factory=dict)  # by title
    notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, object]:
        tables = [{"title": title, "rows": [row.to_dict() for row in rows]} for title, rows in self.tables.items()]
        return {"figures": [figure.to_dict() for figure in self.figures], "tables": tables, "notes": list(self.notes)}


def show(title: str, report: Report, as_json: bool, bundle: Bundle | None = None) -> None:
    if as_json:
        typer.echo(
            json.dumps({"format": FORMAT, "model_sha256": bundle and bundle.sha256, "title": title, **report.to_dict()})
        )
        return
    title = title if bundle is None else f"{bundle.name} {bundle.version}: {title}"
    if report.figures:
        print_figures(title, report.figures)
    else:
        _console().print(Text(title, "bold"), end="\n\n")
    for heading, rows in report.tables.items():
        cells = ([row.name, *map(_measured, row.figures), row.remark] for row in rows)
        print_table(heading, ["", *(figure.name for figure in rows[0].figures), ""], cells)
    for note in report.notes:
        _console().print(Text(note))


def print_figures(title: str, figures: Iterable[Figure]) -> None:
    rows = []
    for figure in figures:
        bounds = ((">=", figure.at_least), ("<=", figure.at_most))
        target = " ".join(f"{sign} {bound:{figure.style}}" for sign, bound in bounds if bound is not None)
        rows.append([figure.name, _measured(figure), target, {None: "", True: "met", False: "MISSED"}[figure.met]])
    print_table(title, ["", "Measured", "Target", ""], rows)


def _measured(figure: Figure) -> str:
    value = "n/a" if figure.value is None else format(figure.value, figure.style)
    if figure.interval is None:
        return value
    return f"{value} ({figure.interval[0]:{figure.style}} to {figure.interval[1]:{figure.style}})"


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, so that brackets in a name aren't read as markup
    _console().print(Text(title, "bold"), table)


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
