"""The `cuda` backend's own code, with ONNX Runtime's CPU provider answering for the GPU."""

import ctypes
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from simulated_driver import SimulatedDriver

import xcad
from xcad import machine
from xcad.backends.onnx_runtime import import_onnxruntime

CUDA = "CUDAExecutionProvider"


@pytest.fixture
def runtime(monkeypatch):
    ort = import_onnxruntime()
    state = SimpleNamespace(counts=Counter(), providers=[CUDA, "CPUExecutionProvider"], read_on_cpu=None)
    state.driver = driver = SimulatedDriver()

    class Value:
        def __init__(self, array, device, index):
            assert (device, index) == ("cuda", 0)
            self._value = ort.OrtValue.ortvalue_from_numpy(array)
            self.data_ptr = self._value.data_ptr

        def update_inplace(self, array):
            state.counts["upload"] += 1
            self._value.update_inplace(array)

        def numpy(self):
            state.counts["download"] += 1
            return self._value.numpy()

    class Binding(ort.IOBinding):
        def bind_input(self, name, device, index, dtype, shape, address):
            if name == state.read_on_cpu:  # the real one then copies the input once, when it is bound
                self.copy = np.frombuffer(ctypes.string_at(address, np.empty(shape, dtype).nbytes), dtype)
                address = self.copy.ctypes.data
            super().bind_input(name, {"cuda": "cpu"}[device], index, dtype, shape, address)

        def bind_output(self, name, device, *rest):
            super().bind_output(name, {"cuda": "cpu"}[device], *rest)

    class Session(ort.InferenceSession):
        def __init__(self, path, options, providers, **rest):
            assert providers[0][0] == CUDA and int(providers[0][1]["user_compute_stream"]) in driver.live
            assert options.use_deterministic_compute
            self.graph = Path(path).name.partition(".")[0]
            super().__init__(path, options, ["CPUExecutionProvider"], **rest)

        def get_providers(self):
            return state.providers

        def io_binding(self):
            return Binding(self)

        def run_with_iobinding(self, binding, options):
            driver.enqueue(self.graph, partial(super().run_with_iobinding, binding), waits=options is None)

    simulated = SimpleNamespace(
        SessionOptions=ort.SessionOptions,
        RunOptions=ort.RunOptions,
        InferenceSession=Session,
        OrtValue=SimpleNamespace(ortvalue_from_numpy=Value),
        get_available_providers=lambda: [CUDA],
        preload_dlls=lambda: print("Failed to load libcudnn"),
        disable_telemetry_events=lambda: None,
    )
    state.install = lambda: monkeypatch.setitem(sys.modules, "onnxruntime", simulated)
    monkeypatch.setattr(machine, "nvidia_driver", lambda: driver)
    monkeypatch.setattr(machine, "gpu_name", lambda: "Simulated GPU")
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)
    yield state
    assert not driver.live and driver.contexts == 0


def test_state_stays_on_the_device_and_the_result_is_the_cpu_s(runtime, lesion, capsys):
    with xcad.Diagnoser(backend="cpu", precision="fp32") as diagnoser:
        expected = diagnoser.diagnose(lesion, channels="rgb")
    runtime.install()
    with xcad.Diagnoser(precision="fp32") as diagnoser:
        runtime.counts.clear()
        result = diagnoser.diagnose(lesion, channels="rgb")
    assert (result.backend.name, result.sentence) == ("cuda", expected.sentence)
    assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    assert runtime.counts == {"upload": 1, "download": 1}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("cause", ["reads_the_host", "calls_the_host", "breaks_the_capture"])
def test_calls_are_replayed_unless_that_is_unsafe(runtime, lesion, caplog, cause, views):
    images = [lesion, lesion[::-1].copy()]
    with xcad.Diagnoser(backend="cpu", precision="fp32", views=views) as diagnoser:
        expected = [diagnoser.diagnose(image, channels="rgb", force=True) for image in images]
    runtime.install()
    setattr(runtime.driver, cause, {"taxonomy_step"})
    with xcad.Diagnoser(backend="cuda", precision="fp32", views=views) as diagnoser:
        runtime.driver.not_replayed.clear()
        results = [diagnoser.diagnose(image, channels="rgb", force=True) for image in images]
    assert runtime.driver.not_replayed == {"taxonomy_step"}
    assert ("capture failed" in caplog.text) == (cause == "breaks_the_capture")
    for result, reference in zip(results, expected, strict=True):
        assert result.sentence == reference.sentence
        assert result.probabilities == pytest.approx(reference.probabilities, abs=1e-5)


def test_a_silent_fall_back_to_the_cpu_is_an_error(runtime):
    runtime.install()
    runtime.providers.remove(CUDA)
    with pytest.raises(xcad.BackendError, match=r"can't load CUDA.*onnxruntime-gpu"):
        xcad.Diagnoser(backend="cuda")


@pytest.mark.parametrize("name", ["pixels", "features", "log_nodes", "words"])
def test_an_input_that_goes_stale_is_noticed_at_the_start(runtime, name):
    runtime.install()
    runtime.read_on_cpu = name
    with pytest.raises(xcad.BackendError, match="known-answer"):
        xcad.Diagnoser(backend="cuda", precision="fp32")


def test_the_cpu_wheel_is_named_as_the_cause(runtime, monkeypatch):
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(xcad.BackendError, match=r"no CUDA provider.*onnxruntime-gpu"):
        xcad.Diagnoser(backend="cuda")


def test_its_released_names_still_import():
    from xcad.backends import ort_cuda
    from xcad.backends.onnx_runtime import INSTALL_GPU, CudaBackend

    assert (INSTALL_GPU, CudaBackend) == (ort_cuda.INSTALL_GPU, ort_cuda.CudaBackend)


@pytest.mark.skipif(machine.nvidia_driver() is not None, reason="this machine has an NVIDIA driver")
def test_with_no_driver_auto_is_quiet_and_a_named_backend_fails(command, lesion_file):
    done = command("xcad-infer", lesion_file, "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert '"name": "cpu", "precision": "int8"' in done.stdout
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    assert "tensorrt" not in done.stderr and "cuda" not in done.stderr
    for backend in ("cuda", "tensorrt"):
        assert "Install NVIDIA's driver" in command("xcad-infer", lesion_file, "--backend", backend, status=1).stderr
    assert "Install NVIDIA's driver" in command("xcad-export", "engines", status=1).stderr
