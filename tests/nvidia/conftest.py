import gc
import sys

import pytest
from simulated_cuda import SimulatedGpu
from simulated_tensorrt import make_tensorrt

from xcad import machine


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    return tmp_path / "engines"


@pytest.fixture
def gpu(monkeypatch, cache):
    """The simulated GPU in place of NVIDIA's packages. A test must leave it with nothing allocated or pushed."""
    gpu = SimulatedGpu()
    gpu.tensorrt = make_tensorrt(gpu)
    modules = {
        "pycuda.driver": gpu.pycuda,
        "cuda.bindings.driver": gpu.bindings,
        "tensorrt": gpu.tensorrt,
        "tensorrt_rtx": None,
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(machine, "nvidia_driver", lambda: "simulated")
    monkeypatch.setattr(machine, "gpu_name", lambda: gpu.name)
    gc.freeze()  # so that collecting looks at this test's objects, and not at all of PyTorch's
    yield gpu
    gc.collect()
    gc.unfreeze()
    assert gpu.violations == []
    assert gpu.context_stack == []
    assert +gpu.live == {}
