"""The speed and memory targets: ratios of medians from one run."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from xcad_benchmarks.latency import names
from xcad_benchmarks.tables import Figure

_CPU, _TENSORRT = names.xcad("cpu", "int8"), names.xcad("tensorrt", "fp16")
_ARRAY, _FILE, _LARGE_FILE = "600×450 array", "600×450 file", "6000×4000 file"

# The work, ours, the peer, and how many times faster ours must be.
_SPEED_UPS = [
    (_ARRAY, _CPU, names.EAGER, 4),
    (_ARRAY, _CPU, names.COMPILED, 2),
    (_ARRAY, _CPU, names.ONNX_RUNTIME, 1.8),
    (_ARRAY, _CPU, names.OPENVINO, 1),
    (_ARRAY, _CPU, names.OPENVINO_INT8, 1 / 1.1),
    (_FILE, _CPU, names.EAGER, 3),
    (_LARGE_FILE, _CPU, names.EAGER, 6),
    (_FILE, _CPU, names.PAPER, 12),
    (_ARRAY, _TENSORRT, names.EAGER_GPU, 10),
]


def figures(report: dict[str, Any]) -> Iterator[Figure]:
    """Those that this run has both sides of."""
    p50 = {(row["work"], row["name"]): row["p50_ms"] for row in report["timings"]}
    for work, ours, peer, target in _SPEED_UPS:
        if (work, ours) in p50 and (work, peer) in p50:
            yield Figure(f"{work}: {ours}, times faster than {peer}", p50[work, peer] / p50[work, ours], ".2f", target)
    if (_ARRAY, _CPU) not in p50:
        return
    floor = p50[_ARRAY, _CPU] / p50[_ARRAY, names.floor(_CPU)]
    yield Figure(f"{_ARRAY}: {_CPU}, times its encoder alone", floor, ".2f", at_most=1.5)
    starts, folder, soak = report["cold_start"], report["folder"], report["soak"]
    if names.SCRIPT in starts:
        ratio = median(starts[names.SCRIPT]["seconds"]) / median(starts[_CPU]["seconds"])
        yield Figure(f"Whole process: times faster than a {names.SCRIPT}", ratio, ".2f", 8)
    if folder and _CPU in folder["runs"]:
        ratio = median(folder["runs"][names.LOOP]["seconds"]) / median(folder["runs"][_CPU]["seconds"])
        yield Figure(f"A folder of {folder['images']}: times the images a second of a {names.LOOP}", ratio, ".2f", 1.3)
    if peak := starts[_CPU]["peak_mb"]:
        yield Figure("Peak memory for one image, MB", peak, ".0f", at_most=200)
        if soak and _CPU in soak["runs"]:
            ratio = soak["runs"][_CPU]["peak_mb"] / peak
            yield Figure(f"Peak memory for {soak['images']} images, times that for one", ratio, ".2f", at_most=1.1)
