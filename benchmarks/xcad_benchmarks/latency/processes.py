"""Whole processes: cold start, peak memory, and a folder's throughput."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xcad.errors import XcadError

# The child reads its own peak: the figure that its parent could ask for includes the parent's memory at the fork.
_REPORT_PEAK = """
import atexit, os, sys
def report():
    lines = open("/proc/self/status").readlines() if os.path.exists("/proc/self/status") else []
    print("peak", *(line.split()[1] for line in lines if line.startswith("VmHWM")), file=sys.stderr)
atexit.register(report)
"""
_INFER = "from xcad.commands.infer import main; main()"
_LOOP = """
import json, xcad
folder, model, backend, precision, threads = sys.argv[1:]
with xcad.Diagnoser(model, backend, precision, threads=int(threads)) as diagnoser:
    for name in sorted(os.listdir(folder)):
        print(json.dumps(diagnoser.diagnose(os.path.join(folder, name), force=True).to_dict()))
"""
_PYTORCH = """
from xcad.bundle import Bundle
from xcad_benchmarks.latency.torch_peers import eager
print(eager(Bundle(sys.argv[2]), int(sys.argv[3]), "cpu").from_file(sys.argv[1]))
"""


def infer_command(target: Path, model: Path, backend: str, precision: str, threads: int, *flags: str) -> list[str]:
    options = [f"--model={model}", f"--backend={backend}", f"--precision={precision}", f"--threads={threads}"]
    return _python(_INFER, target.absolute(), *options, "--force", *flags)


def loop_command(folder: Path, model: Path, backend: str, precision: str, threads: int) -> list[str]:
    return _python(_LOOP, folder, model, backend, precision, threads)


def pytorch_command(image: Path, model: Path, threads: int) -> list[str]:
    return _python(_PYTORCH, image, model, threads)


def _python(code: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", _REPORT_PEAK + code, *map(str, arguments)]


def run_in_turn(commands: Mapping[str, Sequence[str]], repeats: int) -> dict[str, dict[str, Any]]:
    """For each command, every run's seconds and the highest peak in MB, which is None outside Linux."""
    runs: dict[str, dict[str, Any]] = {name: {"seconds": [], "peak_mb": None} for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            started = time.perf_counter()
            done = subprocess.run(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace"
            )
            runs[name]["seconds"].append(time.perf_counter() - started)
            if done.returncode:
                raise XcadError(f"{name} ended with status {done.returncode}: {done.stderr[-300:]}")
            for kibibytes in done.stderr.rpartition("peak")[2].split()[:1]:
                runs[name]["peak_mb"] = max(runs[name]["peak_mb"] or 0, int(kibibytes) * 1024 / 1e6)
    return runs


def fill_folder(parent: Path, images: Sequence[Path], count: int) -> Path:
    """`count` files that take the images in turn. Most are hard links, of which NTFS allows 1,023 to a file."""
    folder, originals = Path(tempfile.mkdtemp(dir=parent)), dict[tuple[Path, int], Path]()
    for index in range(count):
        image = images[index % len(images)]
        path = folder / f"{index:06}{image.suffix}"
        if (key := (image, index // 1000)) in originals:
            os.link(originals[key], path)
        else:
            path.write_bytes(image.read_bytes())
            originals[key] = path
    return folder
