"""The latency benchmark's machinery, as in a plain install. Nothing here depends on how long anything takes."""

import itertools
import json
import os
import sys
import time
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from xcad import XcadError
from xcad_benchmarks.latency import report
from xcad_benchmarks.latency.sensors import Nvml, find_sensor, measure_energy
from xcad_benchmarks.latency.targets import figures
from xcad_benchmarks.latency.timing import Schedule, time_interleaved
from xcad_benchmarks.tables import Figure


@pytest.fixture(scope="module")
def first_run(command, lesion, tmp_path_factory):
    folder = tmp_path_factory.mktemp("latency")
    for package in ("torch", "openvino"):  # as if they weren't installed
        (folder / f"{package}.py").write_text(f"raise ModuleNotFoundError(name={package!r})")
    Image.fromarray(lesion).save(folder / "lesion.jpg")
    options = ["lesion.jpg", "--backend=cpu", "--rounds=1", "--folder=4", "--soak=6", "--threads=2", "--json"]
    done = command("xcad-bench", "latency", *options, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)})
    (folder / "old.json").write_text(done.stdout)
    return folder, json.loads(done.stdout)


def test_it_reports_samples_stages_processes_and_what_it_skipped(first_run):
    _, run = first_run
    assert "torch is not installed" in run["skipped"]["eager PyTorch"]
    assert "openvino is not installed" in run["skipped"]["OpenVINO, INT8"]
    assert {"xcad cpu int8", "xcad cpu fp32", "ONNX Runtime, default sessions"} <= {
        row["name"] for row in run["timings"]
    }
    for row in run["timings"]:
        assert row["p50_ms"] == pytest.approx(np.median(row["samples_ms"]), abs=1e-3)
        assert row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"]
    stages = ["load", "preprocess", "encoder", "taxonomy_step", "justify", "sentence_step", "suitability", "result"]
    assert list(run["stages_ms"]["xcad cpu int8"]) == stages
    assert (run["cold_start"]["xcad cpu int8"]["peak_mb"] is None) == (sys.platform != "linux")
    assert (run["folder"]["images"], run["soak"]["images"], run["conditions"]["threads"]) == (4, 6, 2)
    assert run["conditions"]["numpy"] == np.__version__


def test_a_second_run_is_compared_with_the_first(command, first_run):
    folder, _ = first_run
    options = ["--backend=cpu", "--no-peers", "--rounds=1", "--folder=0", "--threads=1", "--compare=old.json"]
    shown = command("xcad-bench", "latency", "lesion.jpg", *options, cwd=folder).stdout
    assert "600×450 array, xcad cpu int8: p50 ms" in shown
    assert ["threads", "2", "1"] in [line.split() for line in shown.partition("Conditions that differ")[2].splitlines()]
    assert (folder / "latency.png").exists() == (find_spec("matplotlib") is not None)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2}'])
def test_a_wrong_file_to_compare_with_is_named(tmp_path, text):
    (tmp_path / "old.json").write_text(text)
    with pytest.raises(XcadError, match=r"old\.json"):
        report.read_summary(tmp_path / "old.json")


def test_a_picture_to_compare_with_is_not_quoted(lesion_file):
    with pytest.raises(XcadError) as refusal:
        report.read_summary(lesion_file)
    assert len(str(refusal.value)) < 400


def test_the_chart_never_replaces_an_input(command, lesion_file):
    before = lesion_file.read_bytes()
    done = command("xcad-bench", "latency", lesion_file, "--chart", lesion_file.name, status=2, cwd=lesion_file.parent)
    assert "is an input" in done.stderr and lesion_file.read_bytes() == before


def test_targets_are_ratios_of_this_run_s_medians():
    p50 = {"xcad cpu int8": 10, "eager PyTorch": 39, "torch.compile": 21, "xcad cpu int8, encoder alone": 5}
    run = {"timings": [{"work": "600×450 array", "name": name, "p50_ms": value} for name, value in p50.items()]}
    run |= {"cold_start": {"xcad cpu int8": {"peak_mb": 150}}, "folder": None, "soak": None}
    assert [(figure.value, figure.met) for figure in figures(run)] == [
        (3.9, False),
        (2.1, True),
        (2, False),
        (150, True),
    ]
    assert Figure("a NaN is a miss", float("nan"), at_least=1).met is False


def test_rounds_interleave_and_honour_the_interval_and_the_duration():
    order = []
    tasks = [(order.append, ["a"]), (order.append, ["b"])]
    first, _ = time_interleaved(tasks, Schedule(rounds=1, duration=1.5, interval=0.1))
    turns = "".join(name for name, _ in itertools.groupby(order))
    assert turns == "ab" * (len(turns) // 2) and min(np.diff(first.started_s)) >= 0.1
    assert len(turns) > 4 or first.started_s[-1] > 0.5


def test_a_jetson_s_rails_are_summed(tmp_path):
    assert find_sensor(False, tmp_path) is None
    assert set(measure_energy(None, print, 0, 1).values()) == {None}
    monitor = tmp_path / "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    monitor.mkdir(parents=True)
    for channel, rail in enumerate(["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"], 1):
        for name, value in {
            f"in{channel}_label": rail,
            f"in{channel}_input": 5000,
            f"curr{channel}_input": 400,
        }.items():
            (monitor / name).write_text(f"{value}\n")
    (tmp_path / "var/lib/nvpmodel").mkdir(parents=True)
    (tmp_path / "var/lib/nvpmodel/status").write_text("pmode:0002\n")
    sensor, images = find_sensor(False, tmp_path), []
    assert sensor.watts() == 6
    started = time.perf_counter()
    energy = measure_energy(sensor, lambda: images.append(1), 0.01, 0.5)
    assert 6 * 0.5 <= energy["joules_per_image"] * len(images) <= 6 * (time.perf_counter() - started)
    assert energy["power_mode"] == "nvpmodel pmode:0002"


def test_nvml_gives_watts_or_nothing():
    def reading(milliwatts):
        return lambda _, value: setattr(value._obj, "value", milliwatts) or 0

    library = SimpleNamespace(
        nvmlInit_v2=lambda: 0,
        nvmlDeviceGetHandleByIndex_v2=lambda *_: 0,
        nvmlDeviceGetPowerUsage=reading(71_500),
        nvmlDeviceGetEnforcedPowerLimit=reading(300_000),
    )
    assert (Nvml(library).watts(), Nvml(library).power_mode()) == (71.5, "limit 300 W")
    library.nvmlDeviceGetPowerUsage = lambda *_: 3  # not supported
    assert Nvml(library).watts() is None
