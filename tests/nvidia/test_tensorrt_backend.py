"""The real backend code, on the simulated device."""

import gc
import json
import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from simulated_tensorrt import make_tensorrt
from typer.testing import CliRunner

import xcad
from xcad.bundle import file_sha256, manifest_sha256
from xcad.commands import doctor
from xcad.drawing import draw_lesion
from xcad_export import cli as export

IMAGES = [draw_lesion(seed, (160, 120))[0] for seed in range(4)]


def start(**options):
    return xcad.Diagnoser(backend="tensorrt", **{"precision": "fp32"} | options)


def diagnose(**options):
    with start(**options) as diagnoser:
        return diagnoser.diagnose(IMAGES[0], channels="rgb")


@pytest.fixture(scope="module")
def on_cpu():
    with xcad.Diagnoser(backend="cpu", precision="fp32") as diagnoser:
        return [diagnoser.diagnose(image, channels="rgb") for image in IMAGES]


def assert_same(result, expected):
    assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    assert result.sentence == expected.sentence
    assert np.allclose(result.pointing, expected.pointing, atol=1e-5)
    assert all(
        np.allclose(a.attention, b.attention, atol=1e-5) for a, b in zip(result.path, expected.path, strict=True)
    )


@pytest.mark.parametrize("module", ["tensorrt", "tensorrt_rtx"])
def test_each_image_is_one_upload_one_launch_and_one_download(gpu, on_cpu, monkeypatch, module):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, module, make_tensorrt(gpu, module, "11.4.0" if module == "tensorrt" else "1.7.1"))
    with start() as diagnoser:
        for image, expected in zip(IMAGES, on_cpu, strict=True):
            gpu.counts.clear()
            assert_same(diagnoser.diagnose(image, channels="rgb"), expected)
            assert gpu.counts == {"upload": 1, "launch": 1, "download": 1}


def test_auto_takes_tensorrt_in_fp16_and_extreme_frames_stay_finite(gpu, on_cpu):
    with xcad.Diagnoser() as diagnoser:
        result = diagnoser.diagnose(IMAGES[0], channels="rgb")
        assert (result.backend.name, result.backend.precision) == ("tensorrt", "fp16")
        assert result.probabilities == pytest.approx(on_cpu[0].probabilities, abs=0.03)
        for colour in [(0, 0, 0), (255, 255, 255), (255, 0, 0)]:
            assert diagnoser.diagnose(np.full((99, 99, 3), colour, np.uint8), channels="rgb", force=True).status == "ok"


def test_any_thread_may_diagnose_and_close(gpu, on_cpu):
    diagnoser = start(workers=4, threads=4)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda image: (diagnoser.diagnose(image, channels="rgb"), gpu.context_stack[:]), IMAGES * 2)
        )
        pool.submit(diagnoser.close).result()
    for (result, pushed), expected in zip(results, on_cpu * 2, strict=True):
        assert_same(result, expected)
        assert pushed == []
    assert +gpu.live == {}


def test_the_host_s_context_stays_current(gpu):
    gpu.context_stack.append("the host's")
    diagnose()
    assert gpu.context_stack.pop() == "the host's"


def test_a_forgotten_diagnoser_is_freed_in_order(gpu):
    start()
    gc.collect()
    assert gpu.counts["allocation"] and +gpu.live == {}


@pytest.mark.parametrize("cause", ["refused", "no bindings"])
def test_without_capture_it_enqueues_each_step_and_says_so(gpu, on_cpu, caplog, monkeypatch, cause):
    gpu.refuse_capture = True
    if cause == "no bindings":
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert_same(diagnose(), on_cpu[0])
    assert gpu.counts["launch"] == 0
    assert "CUDA graph capture failed" in caplog.text


@pytest.mark.parametrize("output", ["features", "attention", "pointing", "gates"])
def test_a_non_finite_output_is_an_error(gpu, on_cpu, output):
    with start() as diagnoser:
        gpu.tensorrt._faults[output] = lambda sound: sound * np.nan
        with pytest.raises(xcad.BackendError) as raised:
            diagnoser.diagnose(IMAGES[0], channels="rgb")
        assert raised.value.code == "non_finite"
        gpu.tensorrt._faults.clear()
        assert_same(diagnoser.diagnose(IMAGES[0], channels="rgb"), on_cpu[0])


@pytest.mark.parametrize(("fault", "message"), [("parse", "unsupported node"), ("build", "no tactic fits")])
def test_tensorrt_s_own_reasons_are_passed_on_and_auto_moves_on(gpu, caplog, fault, message):
    gpu.tensorrt._faults[fault] = True
    with pytest.raises(xcad.BackendError, match=message):
        start()
    with xcad.Diagnoser() as diagnoser:
        assert diagnoser.diagnose(IMAGES[0], channels="rgb").backend.name != "tensorrt"
    assert message in caplog.text


def test_running_out_of_memory_leaks_nothing(gpu):
    gpu.out_of_memory = True
    with pytest.raises(xcad.BackendError, match="out of memory"):
        start()
    assert +gpu.live == {}


@pytest.mark.parametrize(
    ("module", "remedy"), [("tensorrt", "pip install tensorrt"), ("pycuda.driver", "pip install pycuda")]
)
def test_what_is_missing_is_named(gpu, monkeypatch, module, remedy):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(xcad.BackendError, match=remedy):
        start()


def test_an_old_tensorrt_is_refused(gpu):
    gpu.tensorrt.__version__ = "8.6.2"
    with pytest.raises(xcad.BackendError, match=r"needs 10\.3"):
        start()


def test_engines_are_built_once_with_a_word_on_why(gpu, cache, caplog):
    caplog.set_level(logging.INFO, "xcad")
    first = diagnose()
    assert "Building TensorRT engines" in caplog.text and "4 of 4" in caplog.text
    caplog.clear()
    assert diagnose().backend == first.backend and len(first.backend.engines_sha256) == 64
    assert (gpu.counts["build"], len(list(cache.iterdir())), caplog.text) == (4, 4, "")


@pytest.mark.parametrize(
    ("change", "builds"),
    [("version", 4), ("gpu", 4), ("model", 1), ("truncated", 1), ("flipped", 1), ("unloadable", 1)],
)
def test_a_stale_or_damaged_engine_is_rebuilt(gpu, cache, on_cpu, monkeypatch, bundle, tmp_path, change, builds):
    diagnose()
    options, file = {}, next(cache.glob("justify.*"))
    if change == "version":
        monkeypatch.setitem(sys.modules, "tensorrt", make_tensorrt(gpu, version="10.13.0"))
    elif change == "gpu":
        gpu.name = "Another GPU"
    elif change == "model":
        options["model"] = with_another_graph(bundle, tmp_path / "model")
    elif change == "unloadable":
        gpu.tensorrt._faults["load"] = True
    else:
        file.write_bytes(file.read_bytes()[:-5] + (b"" if change == "truncated" else b"wrong"))
    assert_same(diagnose(**options), on_cpu[0])
    diagnose(**options)
    assert gpu.counts["build"] == 4 + builds


def with_another_graph(bundle, folder):
    shutil.copytree(bundle.folder, folder)
    with (folder / "justify.fp32.onnx").open("ab") as graph:
        graph.write(b"\x32\x01x")  # the protobuf field doc_string
    manifest = bundle.manifest | {
        "files": bundle.manifest["files"] | {"justify.fp32.onnx": file_sha256(Path(graph.name))}
    }
    (folder / "manifest.json").write_text(json.dumps(manifest | {"sha256": manifest_sha256(manifest)}))
    return folder


@pytest.mark.parametrize("output", ["features", "pointing", "next_lstm"])
def test_engines_that_compute_something_else_are_not_cached(gpu, cache, output):
    gpu.tensorrt._faults[output] = lambda sound: np.roll(sound, 3)
    with pytest.raises(xcad.BackendError, match="known-answer"):
        start()
    assert not cache.exists()


def test_validated_engines_are_used_or_nothing_is(gpu, tmp_path):
    folder = tmp_path / "validated"
    built = CliRunner().invoke(export.app, ["engines", "--precision", "fp32", "--engines", str(folder)])
    assert diagnose(engines=folder, rebuild=False).backend.engines_sha256 == built.stdout.strip()
    next(folder.glob("encoder.*")).write_bytes(b"")
    with pytest.raises(xcad.BackendError, match="damaged, and rebuilding is forbidden"):
        xcad.Diagnoser(precision="fp32", engines=folder, rebuild=False)
    assert gpu.counts["build"] == 4


def test_an_unwritable_cache_is_a_warning_at_run_time_and_an_error_ahead_of_time(gpu, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert diagnose(engines=tmp_path / "file" / "engines").status == "ok"
    assert "can't be stored" in caplog.text
    ahead = CliRunner().invoke(export.app, ["engines", "--engines", str(tmp_path / "file" / "engines")])
    assert "can't be stored" in str(ahead.exception)


def test_the_doctor_notices_a_cached_engine_gone_wrong(gpu):
    assert "tensorrt  ok (fp16)" in CliRunner().invoke(doctor.app, []).stdout
    gpu.refuse_capture = True
    assert json.loads(CliRunner().invoke(doctor.app, ["--json"]).stdout)["backends"][0]["cuda_graph"] is False
    gpu.tensorrt._faults["features"] = lambda sound: sound / 2
    checked = CliRunner().invoke(doctor.app, [])
    assert checked.exit_code == 1 and "tensorrt  failed" in checked.stdout


def test_stored_engines_that_have_gone_wrong_diagnose_nothing(gpu):
    assert diagnose().status == "ok"
    gpu.tensorrt._faults["features"] = lambda sound: sound / 2
    with pytest.raises(xcad.BackendError, match="known-answer"):
        diagnose(rebuild=False)


def test_export_checks_engines_that_are_already_stored(gpu):
    assert CliRunner().invoke(export.app, ["engines"]).exit_code == 0
    gpu.tensorrt._faults["features"] = lambda sound: sound / 2
    again = CliRunner().invoke(export.app, ["engines"])
    assert "known-answer" in str(again.exception) and not again.stdout


def test_the_doctor_does_not_pass_engines_in_a_precision_that_has_none(gpu, tmp_path):
    checked = CliRunner().invoke(doctor.app, ["--engines", str(tmp_path), "--precision", "int8"])
    assert "runs fp16 or fp32, not int8" in str(checked.exception) and not checked.stdout


SIMULATED_PROCESS = """
import sys
from simulated_cuda import SimulatedGpu
from simulated_tensorrt import make_tensorrt
import xcad.machine
gpu = SimulatedGpu()
sys.modules |= {"pycuda.driver": gpu.pycuda, "cuda.bindings.driver": gpu.bindings}
sys.modules |= {"tensorrt": make_tensorrt(gpu), "torch": None}
xcad.machine.nvidia_driver = lambda: "simulated"
from xcad_export.cli import main
main()
"""


def test_two_processes_without_torch_build_into_one_folder(tmp_path):
    command = [sys.executable, "-c", SIMULATED_PROCESS, "engines", "--engines", tmp_path]
    options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **options) for _ in range(2)]
    printed = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0, 0]
    assert printed == {subprocess.run(command, check=True, **options).stdout}
    assert [path.suffix for path in tmp_path.iterdir()] == [".engine"] * 4


def test_the_backend_imports_neither_onnx_runtime_nor_torch():
    script = "import sys, xcad.backends.engine_cache, xcad_export.cli\n"
    script += "assert not {'onnxruntime', 'torch'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
