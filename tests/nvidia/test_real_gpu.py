"""The real thing: `pytest -m gpu`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import xcad
from xcad import known_answer, machine
from xcad.backends.replay import ReplayStream
from xcad.backends.selection import Request, open_backend
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(machine.gpu_name() is None, reason="no NVIDIA GPU")]

IMAGES = [draw_lesion(seed)[0] for seed in range(8)]


def or_skip(opening):
    try:
        return opening()
    except xcad.BackendError as error:
        if error.code == "backend_unavailable":
            pytest.skip(str(error))
        raise


@pytest.fixture(
    params=[(name, precision) for name in ("tensorrt", "cuda") for precision in ("fp16", "fp32")], ids="-".join
)
def choice(request):
    return request.param


def test_the_known_answer_from_one_graph_launch(bundle, choice, caplog):
    with closing(or_skip(lambda: open_backend(bundle, Request(*choice)))) as backend:
        assert known_answer.check(bundle, backend) <= known_answer.TOLERANCES[choice[1]]
    assert "capture failed" not in caplog.text


def test_four_threads_get_the_cpu_s_results(choice):
    with xcad.Diagnoser(backend="cpu", precision="fp32") as cpu:
        expected = [cpu.diagnose(image, channels="rgb", force=True) for image in IMAGES]
    with or_skip(lambda: xcad.Diagnoser("dermoscopy", *choice)) as gpu, ThreadPoolExecutor(4) as pool:
        serial = [gpu.diagnose(image, channels="rgb", force=True) for image in IMAGES]
        assert list(pool.map(lambda image: gpu.diagnose(image, channels="rgb", force=True), IMAGES)) == serial
        for colour in [(0, 0, 0), (255, 255, 255), (255, 0, 0)]:
            assert gpu.diagnose(np.full((99, 99, 3), colour, np.uint8), channels="rgb", force=True).status == "ok"
    for result, reference in zip(serial, expected, strict=True):
        assert result.backend.name == choice[0]
        assert result.probabilities == pytest.approx(reference.probabilities, abs=0.03)


@pytest.mark.parametrize("model", ["dermoscopy", "breast-mass"])
@pytest.mark.parametrize("views", [1, 2])
def test_the_cuda_backend_s_replays_change_no_bit(model, views, monkeypatch):
    def results():
        with or_skip(lambda: xcad.Diagnoser(model, "cuda", views=views)) as gpu:
            return [gpu.diagnose(image, channels="rgb", force=True) for image in IMAGES]

    replayed = results()
    monkeypatch.setattr(ReplayStream, "record", lambda *_: None)
    assert results() == replayed


@pytest.mark.parametrize("model", ["dermoscopy", "breast-mass"])
def test_pycuda_and_graph_capture_beside_a_host_that_uses_cuda(model, caplog):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    from xcad_benchmarks.torch_engines import open_torch_engines

    bundle, hosts = Bundle(model), torch.ones(1000, device="cuda")
    with closing(or_skip(lambda: open_torch_engines(bundle))) as backend, ThreadPoolExecutor(1) as pool:
        assert pool.submit(known_answer.check, bundle, backend).result() <= known_answer.TOLERANCES["fp32"]
    assert "capture failed" not in caplog.text
    assert (hosts + 1).sum().item() == 2000
