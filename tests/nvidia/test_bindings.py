"""Every name that the simulated device offers, and so every one that xcad calls, against NVIDIA's real bindings."""

import inspect
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from simulated_cuda import SimulatedGpu
from simulated_tensorrt import make_tensorrt

DESCRIBE = """
import functools, importlib, json, sys
module = importlib.import_module(sys.argv[1])
docs = {name: str(functools.reduce(getattr, name.split("."), module).__doc__) for name in json.load(sys.stdin)}
print(json.dumps([module.__version__, docs]))
"""


def offered(owner, prefix=""):
    """Each public name under `owner`, with its parameters if it is a function."""
    members = getattr(owner, "__members__", vars(owner))
    for name, member in members.items():
        if inspect.isfunction(member) and (name[0] != "_" or prefix in ("Builder.", "OnnxParser.", "Runtime.")):
            yield prefix + name, list(inspect.signature(member).parameters)
        elif name[0] != "_":
            yield prefix + name, None
            if inspect.isclass(member) and member is not int:
                yield from offered(member, f"{prefix}{name}.")


def check(real_module, simulated, environment=None):
    """Returns the real version. pybind11 keeps signatures in docstrings, one line for each overload."""
    names = dict(offered(simulated))
    assert len(names) > 20
    command = [sys.executable, "-c", DESCRIBE, real_module]
    done = subprocess.run(command, input=json.dumps(list(names)), capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    version, docs = json.loads(done.stdout)
    for name, parameters in names.items():
        if parameters is not None:
            overloads = re.findall(r"\w\((self: .*)\) -> ", docs[name])
            assert any(accepts(overload, parameters) for overload in overloads), (name, parameters, overloads)
    return version


def accepts(overload, parameters):
    real = re.split(r", (?=\w+: )", overload)
    return [entry.split(":")[0] for entry in real[: len(parameters)]] == parameters and all(
        " = " in entry for entry in real[len(parameters) :]
    )


@pytest.mark.parametrize("version", ["10.3", "11"])
def test_tensorrt(version, tmp_path):
    folder = Path(os.environ.get("XCAD_TENSORRT_BINDINGS", sys.prefix + "/tensorrt-bindings")) / version
    if platform.system() != "Linux" or not folder.is_dir():
        runner = ".ci/installs" if version == "10.3" else "tests/run"
        pytest.skip(f"needs TensorRT {version}'s bindings wheel in {folder}; {runner} runs it on x86-64 Linux")
    # The bindings load against empty libraries that only export the few symbols that they lack.
    binary = next(folder.glob("tensorrt_bindings/tensorrt*.so"))
    undefined = subprocess.check_output(["nm", "-Du", binary], text=True)
    symbols = re.findall(r"U (\w+_INTERNAL|get\w+|initLib\w+)$", undefined, re.MULTILINE)
    source = "".join(f"void {symbol}(void) {{}}\n" for symbol in symbols)
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        output = tmp_path / f"lib{library}.so.{version[:2]}"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", output], input=source, text=True, check=True)
    environment = os.environ | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(tmp_path)}
    assert check("tensorrt_bindings", make_tensorrt(SimulatedGpu()), environment).startswith(version)


def test_tensorrt_rtx():
    pytest.importorskip("tensorrt_rtx")
    assert check("tensorrt_rtx", make_tensorrt(SimulatedGpu(), "tensorrt_rtx"))


def test_cuda_bindings():
    driver = pytest.importorskip("cuda.bindings.driver")
    assert driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL == 1
    assert int(driver.CUstream(1234)) == 1234 and driver.CUresult(0).name == "CUDA_SUCCESS"
    for name, parameters in offered(SimulatedGpu().bindings):
        member = getattr(driver, name)
        assert parameters is None or list(inspect.signature(member).parameters) == parameters
