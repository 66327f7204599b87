"""ROC curves as a picture."""

import io
import itertools
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from xcad.errors import XcadError
from xcad.files import first_bytes
from xcad_benchmarks.contrasts import Contrast
from xcad_benchmarks.metrics import auc, roc_curve

# Okabe and Ito's colours, less the yellow. Dashes tell the curves apart a second time.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MADE_BY, _HEADER_BYTES = b"Software\0Matplotlib", 128


def check_replaceable(chart: Path, inputs: Iterable[Path]) -> None:
    """Among the `inputs`, which are files or folders, only an earlier chart may be replaced."""
    header, place = first_bytes(chart, _HEADER_BYTES), chart.resolve()
    if header and _MADE_BY not in header and any(place.is_relative_to(path.resolve()) for path in inputs):
        raise XcadError(
            f"the chart would replace {chart}, which is in the data: choose another --chart", "bad_argument"
        )


def roc_png(title: str, panels: Mapping[str, Sequence[Contrast]]) -> bytes:
    figure = Figure((6 * len(panels), 6.4), layout="constrained")
    for axes, (heading, contrasts) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=0.8)
        for contrast, colour, dashes in zip(contrasts, itertools.cycle(_COLOURS), itertools.cycle(_DASHES)):
            if (area := auc(contrast.positive, contrast.scores)) is not None:
                curve = roc_curve(contrast.positive, contrast.scores)
                axes.plot(*curve, color=colour, linestyle=dashes, label=f"{contrast.name}, AUC {area:.3f}")
        axes.set(title=heading, xlabel="1 - specificity", ylabel="sensitivity", aspect="equal")
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower right", fontsize=8)
    figure.suptitle(textwrap.fill(title, 130), fontsize=10, parse_math=False)
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=100)
    return encoded.getvalue()
