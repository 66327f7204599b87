"""A latency run as a picture."""

import io
from typing import Any

from matplotlib.figure import Figure

_OURS, _PEERS = "#0072b2", "#999999"


def chart_png(report: dict[str, Any]) -> bytes:
    """Each kind of work as bars, then our own calls over time, where throttling shows."""
    works: dict[str, list[dict[str, Any]]] = {}
    for row in report["timings"]:
        works.setdefault(row["work"], []).append(row)
    heights = [len(rows) + 2 for rows in works.values()] + [7]
    figure = Figure((9, 0.3 * sum(heights) + 1), layout="constrained")
    *panels, timeline = figure.subplots(len(heights), height_ratios=heights)
    for axes, (work, rows) in zip(panels, works.items(), strict=True):
        bars = axes.barh(
            [row["name"] for row in rows],
            [row["p50_ms"] for row in rows],
            xerr=[[0] * len(rows), [row["p90_ms"] - row["p50_ms"] for row in rows]],
            color=[_OURS if row["name"].startswith("xcad") else _PEERS for row in rows],
        )
        axes.bar_label(bars, [f"{row['p50_ms']:.1f}" for row in rows], padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.set_title(f"{work} to result: median ms, with a line to p90", loc="left", fontsize=10)
    for row in next(iter(works.values())):
        if row["name"] in report["stages_ms"]:
            timeline.plot(row["started_s"], row["samples_ms"], ".", label=row["name"], markersize=3)
    timeline.set(xlabel="seconds into the run", ylabel="ms", ylim=(0, None))
    timeline.legend(fontsize=8)
    conditions = report["conditions"]
    figure.suptitle(f"{conditions['gpu'] or conditions['cpu']}, {conditions['threads']} threads")
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=110)
    return encoded.getvalue()
