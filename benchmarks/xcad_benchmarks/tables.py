"""Printing figures beside their targets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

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


def print_figures(title: str, figures: Iterable[Figure]) -> None:
    rows = []
    for figure in figures:
        value = "n/a" if figure.value is None else format(figure.value, figure.style)
        if figure.interval is not None:
            value += f" ({figure.interval[0]:{figure.style}} to {figure.interval[1]:{figure.style}})"
        bounds = ((">=", figure.at_least), ("<=", figure.at_most))
        target = " ".join(f"{sign} {bound:{figure.style}}" for sign, bound in bounds if bound is not None)
        rows.append([figure.name, value, target, {None: "", True: "met", False: "MISSED"}[figure.met]])
    print_table(title, ["", "Measured", "Target", ""], rows)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, so that brackets in a name aren't read as markup
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(Text(title, "bold"), table)
