import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from xcad.batch import find_jobs


def results_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def files_under(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_one_screen_leads_with_the_flag(command, diagnoser, lesion_file, encoding):
    expected = diagnoser.diagnose(lesion_file)
    options = {"cwd": lesion_file.parent, "env": os.environ | {"PYTHONIOENCODING": encoding}}
    done = command("xcad-infer", "lesion.jpg", "--backend", "cpu", **options)
    lines = done.stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and done.stderr == ""
    assert lines[1].startswith("FLAGGED" if expected.malignancy.flagged else "Not flagged")
    assert lines[2].startswith(f"Diagnosis: {expected.diagnosis.name}")
    marked = [line for line in lines if ("●" if encoding == "utf-8" else "*") in line]
    assert all(step.name in line and line.endswith("%") for step, line in zip(expected.path, marked, strict=True))
    assert expected.sentence in " ".join(lines)
    assert "not a certified medical device" in lines[-1]


def test_bad_files_get_a_line_each_and_the_rest_are_diagnosed(command, lesion_file, tmp_path):
    bad = {"empty.jpg": b"", "cut.jpg": lesion_file.read_bytes()[:5000], "letter.jpg": b"Dear colleague"}
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    names = ["absent.jpg", "empty.jpg", "lesion.jpg", "cut.jpg", "letter.jpg"]
    done = command("xcad-infer", *names, "--json", status=1, cwd=tmp_path)
    results = results_of(done)
    assert [result["image"] for result in results] == names
    assert [(r["reason"] or {}).get("code") for r in results] == [
        "missing_file",
        "empty_file",
        None,
        "damaged_image",
        "not_an_image",
    ]
    assert all(r["malignancy"] is None and set(r) == set(results[2]) for r in results if r["status"] == "error")
    assert [line.split(":")[0] for line in done.stderr.splitlines()[:4]] == [
        name for name in names if name != "lesion.jpg"
    ]


def test_exit_statuses(command, lesion_file, tmp_path):
    Image.new("RGB", (200, 150), "white").save(tmp_path / "blank.png")
    assert "not diagnosed" in command("xcad-infer", lesion_file, tmp_path / "blank.png", status=3).stderr
    assert "Warning: The frame is blank" in command("xcad-infer", tmp_path / "blank.png", "--force").stdout
    command("xcad-infer", tmp_path / "blank.png", tmp_path / "absent.png", status=1)
    command("xcad-infer", lesion_file, "--model", "nothing", status=1)
    command("xcad-infer", status=2)
    command("xcad-infer", lesion_file, "--backend", "cpu", "--precision", "fp16", status=2)
    (tmp_path / "none").mkdir()
    assert "holds no images" in command("xcad-infer", tmp_path / "none", status=1).stderr


def test_a_folder_gets_a_picture_for_each_image_and_can_be_run_again(command, lesion_file, tmp_path):
    names = ["Müller/病変 1.jpg", "a.JPG", "b/a.JPG", "no-extension"]
    for name in [*names, ".hidden.jpg", "Thumbs.db"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(lesion_file, tmp_path / "in" / name)
    out = tmp_path / "in" / "explained"
    for _ in range(2):
        results = results_of(command("xcad-infer", tmp_path / "in", "--out", out, "--json"))
        assert [result["status"] for result in results] == ["ok"] * 4
        assert files_under(out) == [f"{name}.xcad.png" for name in names]
    assert np.asarray(Image.open(out / "a.JPG.xcad.png")).std() > 30
    assert "not a photograph" in command("xcad-infer", out / "a.JPG.xcad.png", status=1).stderr


@pytest.mark.skipif(os.name != "posix", reason="closes a descriptor between fork and exec")
def test_a_closed_stream_does_not_spill_into_the_other(command, lesion_file):
    done = command("xcad-infer", lesion_file, "absent.jpg", "--json", status=1, preexec_fn=lambda: os.close(2))
    assert [result["status"] for result in results_of(done)] == ["ok", "error"]
    command("xcad-infer", lesion_file, preexec_fn=lambda: os.close(1))


def test_a_picture_that_cannot_be_written_fails_the_run_but_not_the_diagnosis(command, lesion_file, tmp_path):
    (tmp_path / "out" / "lesion.jpg.xcad.png").mkdir(parents=True)
    done = command("xcad-infer", lesion_file, "--out", tmp_path / "out", status=1)
    assert "Diagnosis" in done.stdout and "can't be written" in done.stderr
    assert files_under(tmp_path / "out") == []


def test_a_file_name_cannot_steer_the_terminal(command):
    assert command("xcad-infer", "a\x1b[2J\nb.jpg", status=1).stderr.startswith("a\\x1b[2J\\nb.jpg: ")


@given(
    st.lists(
        st.sampled_from(["a.jpg", "x/a.jpg", "A.JPG", "a.jpg-2", "a.jpg.xcad.png", "a.jpg-2.xcad.png"]), max_size=8
    )
)
def test_no_output_takes_the_name_of_another_or_of_an_input(names):
    outputs = [f"{job.output}.xcad.png".lower() for job in find_jobs(names)]
    assert len(set(outputs)) == len(names)
    assert not set(outputs) & {name.lower() for name in names}
