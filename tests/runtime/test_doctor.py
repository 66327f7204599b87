import json
import shutil

from xcad.bundle import manifest_sha256
from xcad.commands.doctor import find_clashes


def test_the_shipped_model_gives_its_known_answer(command):
    assert "cpu       ok (int8)" in command("xcad-doctor").stdout
    report = json.loads(command("xcad-doctor", "--json", "--precision", "fp32").stdout)
    assert [backend["name"] for backend in report["backends"]] == ["tensorrt", "cuda", "cpu"]
    assert report["ok"] and report["backends"][-1]["difference"] < 1e-4
    assert all(backend["reason"] for backend in report["backends"] if backend["state"] != "ok")
    assert "numpy" in report["packages"] and report["machine"]["cpu"] and report["cache"]["folder"]


def test_a_wrong_answer_or_a_damaged_file_fails(command, bundle, tmp_path):
    copy = shutil.copytree(bundle.folder, tmp_path / "model")
    assert f"in {copy}" in command("xcad-doctor", "--model", copy).stdout
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["known_answers"]["int8"]["findings"][0] += 0.2
    (copy / "manifest.json").write_text(json.dumps(manifest | {"sha256": manifest_sha256(manifest)}))
    assert "fails the known-answer check: findings" in command("xcad-doctor", "--model", copy, status=1).stdout
    (copy / "encoder.fp16.onnx").write_bytes(b"")
    assert "encoder.fp16.onnx is damaged" in command("xcad-doctor", "--model", copy, status=1).stdout


def test_named_engines_that_cannot_be_proved_fail(command, tmp_path):
    assert "tensorrt  failed" in command("xcad-doctor", "--engines", tmp_path, "--no-rebuild", status=1).stdout


def test_wheels_that_overwrite_each_other_are_found():
    sound = {"onnxruntime": "1", "onnxruntime-extensions": "1", "opencv-python-headless": "4"}
    assert list(find_clashes(sound, on_jetson=False)) == []
    assert "hides JetPack's OpenCV" in next(find_clashes(sound, on_jetson=True))
    runtime, opencv = find_clashes(sound | {"onnxruntime-gpu": "1", "opencv-python": "4"}, on_jetson=False)
    assert runtime.endswith("pip install onnxruntime-gpu") and opencv.endswith("pip install opencv-python")
