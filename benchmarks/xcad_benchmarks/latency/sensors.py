"""The power mode and the energy for an image, where the device can tell."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

_SAMPLE_SECONDS = 0.02


class Sensor(Protocol):
    name: str

    def power_mode(self) -> str | None: ...

    def watts(self) -> float | None: ...


class JetsonRails:
    """The module's INA3221 monitors: its one input rail (Orin NX and Nano), or the three that add up to it (AGX)."""

    name = "Jetson INA3221, whole module"

    def __init__(self, root: Path) -> None:
        self._root = root
        labels = sorted(root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[1-3]_label"))
        rails = {label.read_text().strip(): label for label in labels}
        wanted = ["VDD_IN"] if "VDD_IN" in rails else ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]
        self._rails = [rails[name] for name in wanted] if rails.keys() >= set(wanted) else []

    def power_mode(self) -> str | None:
        status = self._root / "var/lib/nvpmodel/status"
        return f"nvpmodel {status.read_text().strip()}" if status.exists() else None

    def watts(self) -> float | None:
        def read(label: Path, quantity: str) -> float:
            return int(label.with_name(f"{quantity}{label.name[2]}_input").read_text()) / 1000

        return sum(read(label, "in") * read(label, "curr") for label in self._rails) if self._rails else None


class Nvml:
    name = "NVML, the first GPU's board"

    def __init__(self, library: Any) -> None:
        self._library, self._device = library, ctypes.c_void_p()
        self._ready = not (
            library.nvmlInit_v2() or library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(self._device))
        )

    def power_mode(self) -> str | None:
        limit = self._milliwatts("nvmlDeviceGetEnforcedPowerLimit")
        return None if limit is None else f"limit {limit / 1000:.0f} W"

    def watts(self) -> float | None:
        usage = self._milliwatts("nvmlDeviceGetPowerUsage")
        return None if usage is None else usage / 1000

    def _milliwatts(self, function: str) -> int | None:
        value = ctypes.c_uint()
        return (
            value.value
            if self._ready and not getattr(self._library, function)(self._device, ctypes.byref(value))
            else None
        )


def find_sensor(on_gpu: bool, root: Path = Path("/")) -> Sensor | None:
    """NVML sees the GPU alone, so it says nothing of work on the CPU."""
    try:
        if (rails := JetsonRails(root)).watts() is not None:
            return rails
        if on_gpu:
            nvml = Nvml(ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"))
            return nvml if nvml.watts() is not None else None
    except OSError:
        pass
    return None


def measure_energy(
    sensor: Sensor | None, work: Callable[[], object], interval: float, seconds: float
) -> dict[str, Any]:
    """Mean power over a run of its own, times the time for an image. Idle power counts, in any `interval` too."""
    if sensor is None:
        return dict.fromkeys(("sensor", "power_mode", "joules_per_image"))
    readings: list[float | None] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            readings.append(sensor.watts())

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    started, images = time.perf_counter(), 0
    try:
        while (elapsed := time.perf_counter() - started) < seconds:
            work()
            time.sleep(interval)
            images += 1
    finally:
        done.set()
        sampler.join()
    watts = [reading for reading in readings[len(readings) // 3 :] if reading is not None]  # readings lag by up to 1 s
    joules = sum(watts) / len(watts) * elapsed / images if watts else None
    return {"sensor": sensor.name, "power_mode": sensor.power_mode(), "joules_per_image": joules}
