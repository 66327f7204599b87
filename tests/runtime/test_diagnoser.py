import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import xcad
from xcad.backends.onnx_runtime import CpuBackend
from xcad.decoding import Decoder
from xcad.drawing import draw_lesion
from xcad.interpretation import interpret

CLINICAL = ["malignancy", "diagnosis", "probabilities", "path", "findings", "sentence"]


@given(seed=st.integers(0, 10_000), colour=st.tuples(*[st.integers(10, 220)] * 3))
def test_a_result_is_consistent_with_itself(diagnoser, bundle, seed, colour):
    result = diagnoser.diagnose(draw_lesion(seed, (200, 150), colour)[0], channels="rgb", force=True)
    scores = result.probabilities
    assert list(scores) == ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    assert sum(scores.values()) == pytest.approx(1, abs=1e-9)
    assert result.diagnosis.code == max(scores, key=scores.get) == result.path[-1].code
    assert np.cumprod([step.conditional for step in result.path]) == pytest.approx([s.probability for s in result.path])
    assert result.malignancy.score == pytest.approx(scores["MEL"] + scores["BCC"] + scores["AKIEC"])
    assert result.malignancy.flagged == (result.malignancy.score >= result.malignancy.threshold)
    benign = result.diagnosis.code not in ("MEL", "BCC", "AKIEC")
    assert ("flagged_benign" in [w.code for w in result.warnings]) == (benign and result.malignancy.flagged)
    second, best = sorted(scores.values())[-2:]
    assert ("close_call" in [w.code for w in result.warnings]) == (best - second < 0.15)
    for cells in [result.pointing, *(step.attention for step in result.path)]:
        assert cells.shape == (bundle.preprocessing.size // 16,) * 2 >= (14, 14)
        assert cells.sum() == pytest.approx(1, abs=1e-4)
    facts = {(finding.attribute, finding.value) for finding in result.findings} | {("diagnosis", result.diagnosis.code)}
    assert bundle.lexicon.read_back(result.sentence) == facts
    assert result.sentence[0].isupper() and result.sentence.endswith(".") and len(result.sentence.split()) >= 10


def test_the_json_has_the_promised_fields(diagnoser, lesion):
    result = diagnoser.diagnose(lesion, channels="rgb").to_dict()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    others = ["schema", "image", "status", "reason", "warnings", "model", "xcad_version", "backend", "timings_ms"]
    assert set(result) == {*CLINICAL, *others}
    assert (result["schema"], result["image"], result["status"], result["reason"]) == (1, None, "ok", None)
    assert set(result["path"][0]) == {"code", "name", "probability", "conditional"}
    assert set(result["findings"][0]) == {"attribute", "value", "probability"}
    assert result["backend"] == {"name": "cpu", "precision": "int8", "engines_sha256": None}
    assert result["timings_ms"]["total"] > 0


def test_every_form_of_one_picture_gives_one_result(diagnoser, lesion, tmp_path):
    path = tmp_path / "lesion.png"
    Image.fromarray(lesion).save(path)
    expected = diagnoser.diagnose(lesion, channels="rgb")
    results = [diagnoser.diagnose(source) for source in (path, str(path), path.read_bytes(), Image.fromarray(lesion))]
    results.append(diagnoser.diagnose(lesion[..., ::-1], channels="bgr"))
    results.append(diagnoser.diagnose(np.dstack([lesion[..., ::-1], 0 * lesion[..., 0]]), channels="bgra"))
    assert [replace(result, image=None) for result in results] == [expected] * 6
    assert diagnoser.diagnose(lesion, channels="bgr") != expected


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_map_lands_on_an_off_centre_spot_in_every_orientation(diagnoser, orientation):
    frame = cv2.copyMakeBorder(draw_lesion(size=(240, 180))[0], 20, 250, 20, 340, cv2.BORDER_REPLICATE)
    frame[200:], frame[:, 260:] = frame[0, 0], frame[0, 0]
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(frame).save(buffer, "JPEG", exif=exif, quality=95)
    attention = diagnoser.diagnose(buffer.getvalue(), force=True).path[-1].attention
    green = xcad.load_image(buffer.getvalue())[..., 1]
    darkness = cv2.resize(255 - green, attention.shape, interpolation=cv2.INTER_AREA)
    near_spot = cv2.dilate((darkness > darkness.mean() + 25).astype(np.uint8), np.ones((3, 3))) > 0
    assert near_spot.mean() < 0.25
    assert attention[near_spot].sum() > 0.5


def test_a_large_jpeg_decoded_small_gives_the_full_decode_s_diagnosis(diagnoser, lesion):
    buffer = io.BytesIO()
    Image.fromarray(cv2.resize(lesion, (4000, 3000), interpolation=cv2.INTER_CUBIC)).save(buffer, "JPEG", quality=95)
    reduced = diagnoser.diagnose(buffer.getvalue())
    full = diagnoser.diagnose(xcad.load_image(buffer.getvalue()), channels="rgb")
    assert reduced.diagnosis.code == full.diagnosis.code
    assert reduced.probabilities == pytest.approx(full.probabilities, abs=0.05)


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (np.zeros((450, 600, 3), np.uint8), "blank"),
        (np.full((450, 600, 3), 255, np.uint8), "blank"),
        (np.full((450, 600, 3), (255, 0, 0), np.uint8), "blank"),
        (np.random.default_rng(0).normal(240, 3, (480, 640, 3)).astype(np.uint8), "blank"),
        (draw_lesion()[0] // 16, "blank"),
        (draw_lesion(size=(84, 63))[0], "too_small"),
    ],
)
def test_an_empty_frame_gets_no_diagnosis_unless_forced(diagnoser, frame, code):
    result = diagnoser.diagnose(frame, channels="rgb").to_dict()
    assert (result["status"], result["reason"]["code"]) == ("unsuitable", code)
    assert [result[field] for field in CLINICAL] == [None] * 6
    forced = diagnoser.diagnose(frame, channels="rgb", force=True)
    assert (forced.status, forced.warnings[0].code) == ("ok", code)


@pytest.mark.parametrize("top", [0, 200, 225, 420])
def test_a_spot_at_any_height_makes_a_frame_not_blank(diagnoser, top):
    frame = np.full((450, 600, 3), (220, 180, 160), np.uint8)
    frame[top : top + 20, 100:140] = (90, 50, 40)
    result = diagnoser.diagnose(frame, channels="rgb", force=True)
    assert "blank" not in [warning.code for warning in result.warnings]


@pytest.mark.parametrize("workers", [1, 2])
def test_threads_get_the_results_that_one_thread_gets(diagnoser, workers):
    images = [draw_lesion(seed, (160, 120))[0] for seed in range(12)]
    expected = [diagnoser.diagnose(image, channels="rgb") for image in images]
    with xcad.Diagnoser(backend="cpu", threads=2, workers=workers) as shared, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: shared.diagnose(image, channels="rgb"), images))
    assert results == expected
    assert all(np.array_equal(a.pointing, b.pointing) for a, b in zip(results, expected, strict=True))


def test_a_closed_diagnoser_says_so(lesion):
    diagnoser = xcad.Diagnoser(backend="cpu")
    diagnoser.close()
    diagnoser.close()
    with pytest.raises(xcad.XcadError, match="closed"):
        diagnoser.diagnose(lesion, channels="rgb")


@pytest.mark.parametrize(
    "arguments",
    [
        {"backend": "gpu"},
        {"precision": "int4"},
        {"backend": "cpu", "precision": "fp16"},
        {"threads": 0},
        {"workers": -1},
        {"views": 9},
    ],
)
def test_wrong_arguments_are_named(arguments):
    with pytest.raises(xcad.XcadError) as raised:
        xcad.Diagnoser(**arguments)
    assert raised.value.code == "bad_argument"


def test_outputs_that_contradict_each_other_are_refused(bundle, lesion):
    backend = CpuBackend(bundle, "int8", 1)
    sound = Decoder(bundle, backend)(bundle.preprocessing.apply(lesion))
    assert interpret(bundle, sound, backend.info).status == "ok"
    faults = [
        {"log_nodes": 0 * sound.log_nodes},
        {"words": sound.words[:4]},
        {"words": [10**6]},
        {"choices": [1 - sound.choices[0], *sound.choices[1:]]},
        {"choices": [*sound.choices[:-1], (sound.choices[-1] + 1) % 7]},
    ]
    for fault in faults:
        with pytest.raises(xcad.BackendError, match="impossible output"):
            interpret(bundle, replace(sound, **fault), backend.info)


def test_the_library_is_silent_offline_and_light(lesion_file, tmp_path):
    script = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(9))
import xcad
assert "onnxruntime" not in sys.modules
assert xcad.Diagnoser(backend="cpu").diagnose(sys.argv[1]).status == "ok"
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not {"torch", "onnx", "typer", "rich"} & set(sys.modules)
"""
    home = tmp_path / "home"
    home.mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    done = subprocess.run(
        [sys.executable, "-c", script, lesion_file], capture_output=True, env=environment | {"HOME": str(home)}
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not list(home.iterdir())  # where ONNX Runtime's telemetry would keep its device id
