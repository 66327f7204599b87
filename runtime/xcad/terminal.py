"""A result on one screen."""

import textwrap
from collections.abc import Iterator

import typer

from xcad.phrases import flag_line, percent, visible
from xcad.result import Result
from xcad.taxonomy import ROOT, Taxonomy

_WIDTH = 80
_NAME_WIDTH = 56
_UNICODE, _ASCII = list("│├─└●"), list("||-`*")


def describe(result: Result, taxonomy: Taxonomy, ascii_only: bool) -> str:
    """The lines for a diagnosed image, with colour codes that `typer.echo` drops where they don't belong."""
    assert result.diagnosis is not None
    lines = []
    if result.malignancy is not None:
        lines.append(typer.style(flag_line(result.malignancy), "red" if result.malignancy.flagged else None, bold=True))
    diagnosis = f"Diagnosis: {visible(result.diagnosis.name)}, {percent(result.diagnosis.probability)}"
    lines.append(typer.style(diagnosis, bold=True))
    lines += _branches(result, taxonomy, ROOT, "", _ASCII if ascii_only else _UNICODE)
    lines += textwrap.wrap(visible(result.sentence or ""), _WIDTH, break_on_hyphens=False)
    for warning in result.warnings:
        lines += [typer.style(line, "yellow") for line in textwrap.wrap(f"Warning: {warning.message}", _WIDTH)]
    return "\n".join(lines)


def _branches(result: Result, taxonomy: Taxonomy, parent: int, indent: str, glyphs: list[str]) -> Iterator[str]:
    """Each decision on the path, beside the alternatives to it."""
    assert result.path is not None and result.probabilities is not None
    stem, tee, dash, corner, mark = glyphs
    taken = {step.code for step in result.path}
    for child in taxonomy.children[parent]:
        node, last = taxonomy.nodes[child], child == taxonomy.children[parent][-1]
        score = sum(result.probabilities[taxonomy.nodes[leaf].code] for leaf in taxonomy.leaves_under(child))
        label = f"{indent}{corner if last else tee}{dash}{mark if node.code in taken else dash} {visible(node.name)}"
        yield typer.style(f"{label:<{_NAME_WIDTH}} {percent(score):>4}", bold=node.code in taken)
        if node.code in taken:
            yield from _branches(result, taxonomy, child, f"{indent}{' ' if last else stem} ", glyphs)
