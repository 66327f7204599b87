"""What this machine has: processors, and the versions of the packages that matter."""

import ctypes
import platform
import re
import sys
from pathlib import Path

_PACKAGES = re.compile(r"numpy|pillow|onnxruntime.*|opencv.*|pycuda|cuda-bindings|tensorrt(-rtx)?|torch|openvino")


def nvidia_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def describe_machine() -> dict[str, str | None]:
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cpu": _cpu_name(),
        "gpu": gpu_name(),
        "jetson": _first_line(Path("/etc/nv_tegra_release"), "# "),
    }


def package_versions() -> dict[str, str]:
    from importlib.metadata import distributions  # slow to import, and only reports need it

    found = {(package.name or "").lower().replace("_", "-"): package for package in reversed(list(distributions()))}
    return {name: found[name].version for name in sorted(found) if _PACKAGES.fullmatch(name)}


def _cpu_name() -> str:
    line = _first_line(Path("/proc/cpuinfo"), "model name")
    return line.partition(":")[2].strip() if line else platform.processor() or platform.machine()


def gpu_name() -> str | None:
    driver, device, name = nvidia_driver(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver is None or driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    return None if driver.cuDeviceGetName(name, len(name), device) else name.value.decode()


def _first_line(path: Path, start: str) -> str | None:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return next((line.removeprefix(start) for line in lines if line.startswith(start)), None)
