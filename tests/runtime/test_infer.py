import csv
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from contextlib import closing, suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import xcad
from xcad.batch import find_jobs
from xcad.drawing import draw_lesion
from xcad.spreadsheet import Spreadsheet

ENDINGS = ["html", "png"] if find_spec("jinja2") else ["png"]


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
    assert "needs --out" in command("xcad-infer", lesion_file, "--dicom", status=2).stderr
    assert "needs folders" in command("xcad-infer", lesion_file, "--watch", status=2).stderr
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
        results = results_of(command("xcad-infer", tmp_path / "in", "--out", out, "--csv", out / "all.csv", "--json"))
        assert [result["status"] for result in results] == ["ok"] * 4
        index = {"index.xcad.html"} if "html" in ENDINGS else set()
        own = {f"{name}.xcad.{ending}" for name in names for ending in ENDINGS}
        assert set(files_under(out)) == own | index | {"all.csv"}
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


def test_a_later_run_replaces_only_the_same_image_s_outputs(command, tmp_path):
    pictures = []
    for seed in (0, 1, 1):
        Image.fromarray(draw_lesion(seed)[0]).save(tmp_path / "IMG.JPG")
        done = command("xcad-infer", "IMG.JPG", "--out", "out", cwd=tmp_path)
        assert ("IMG.JPG-2.xcad" in done.stderr) == (seed == 1)
        pictures.append((tmp_path / "out" / "IMG.JPG.xcad.png").read_bytes())
    assert len(set(pictures)) == 1
    assert files_under(tmp_path / "out") == [f"IMG.JPG{n}.xcad.{ending}" for n in ("-2", "") for ending in ENDINGS]


def test_the_summary_counts_each_kind_of_warning(command, lesion, tmp_path):
    for name, picture in {
        "dark.png": lesion // 4,
        "darker.png": lesion // 5,
        "wide.png": np.hstack(2 * [lesion]),
    }.items():
        Image.fromarray(picture).save(tmp_path / name)
    done = command("xcad-infer", tmp_path, "--json", "--force")
    counted = re.search(r"; 3 with warnings \((.*)\)\.$", done.stderr)[1].split(", ")
    given_out = Counter(warning["code"] for result in results_of(done) for warning in result["warnings"])
    assert counted == [f"{count} {code}" for code, count in given_out.most_common()]
    assert {"2 underexposed", "1 elongated"} <= set(counted)


def test_the_csv_has_a_row_for_every_image(command, lesion_file, tmp_path):
    shutil.copy(lesion_file, tmp_path / "=1+1.jpg")
    Image.new("RGB", (200, 150), "white").save(tmp_path / "病変.png")
    names = ["=1+1.jpg", "病変.png", "absent.jpg"]
    done = command("xcad-infer", *names, "--csv", "all.csv", "--json", status=1, cwd=tmp_path)
    assert done.stderr.splitlines()[-1].startswith("1 diagnosed, 1 unsuitable, 1 failed")
    text = (tmp_path / "all.csv").read_text(encoding="utf-8")
    assert text.startswith("\ufeffimage,") and ",MEL,NV,BCC,AKIEC,BKL,DF,VASC," in text
    ok, *others = csv.DictReader(text[1:].splitlines())
    expected = results_of(done)[0]
    assert {code: float(ok[code]) for code in expected["probabilities"]} == expected["probabilities"]
    assert (ok["image"], json.loads(ok["flagged"])) == ("'=1+1.jpg", expected["malignancy"]["flagged"])
    assert [(row["image"], row["status"], row["flagged"], row["MEL"]) for row in others] == [
        ("病変.png", "unsuitable", "", ""),
        ("absent.jpg", "error", "", ""),
    ]


@pytest.mark.parametrize(("table", "image"), [("./scan.csv", "."), ("lesion.jpg", "scan.csv")])
def test_the_csv_overwrites_no_image(command, lesion_file, tmp_path, table, image):
    shutil.copy(lesion_file, tmp_path / "scan.csv")
    assert "would overwrite" in command("xcad-infer", "--csv", table, image, status=2, cwd=tmp_path).stderr
    assert (tmp_path / table).read_bytes().startswith(b"\xff\xd8")


@pytest.mark.parametrize("inputs", [["captuers"], ["unmounted"], ["a.jgp", "*.jgp", "unmounted"]])
def test_a_batch_that_finds_no_file_keeps_earlier_results(command, lesion_file, tmp_path, inputs):
    def run(*names):
        done = command("xcad-infer", *names, "--json", "--out", "out", "--csv", "out/all.csv", status=1, cwd=tmp_path)
        return done, {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    (tmp_path / "unmounted").mkdir()
    _, first = run(*inputs)
    assert first["all.csv"].count(b",error,") == len(inputs)  # there was nothing to keep
    _, earlier = run(lesion_file, *inputs)
    assert earlier["all.csv"].count(b",ok,") == 1
    done, later = run(*inputs)
    assert later == earlier and "all.csv keeps an earlier run's results" in done.stderr
    assert [result["status"] for result in results_of(done)] == ["error"] * len(inputs)


def test_an_explanation_under_another_name_is_not_diagnosed(command, diagnoser, lesion_file, tmp_path):
    command("xcad-infer", lesion_file, "--out", tmp_path / "out")
    picture = shutil.copy(tmp_path / "out" / "lesion.jpg.xcad.png", tmp_path / "renamed.png")
    with pytest.raises(xcad.ImageError) as raised:
        diagnoser.diagnose(picture, force=True)
    assert raised.value.code == "own_output" and np.array_equal(xcad.load_image(picture), Image.open(picture))


def test_rows_follow_a_csv_that_is_replaced_or_removed_in_mid_run(diagnoser, bundle, lesion_file, tmp_path):
    path, result = tmp_path / "all.csv", diagnoser.diagnose(lesion_file)

    def outputs():
        return [row["output"] for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())]

    def save(content):
        (tmp_path / "new").write_bytes(content)
        (tmp_path / "new").replace(path)

    with closing(Spreadsheet(path, bundle.taxonomy.codes)) as table:
        table.add(result, "first", datetime.now())
        save(path.read_bytes())
        table.add(result, "second", datetime.now())
        assert outputs() == ["first", "second"]
        save(b"image;flagged\n")
        with pytest.raises(OSError, match="other columns"):
            table.add(result, "lost", datetime.now())
        assert path.read_bytes() == b"image;flagged\n"
        path.unlink()
        table.add(result, "third", datetime.now())
        assert outputs() == ["third"]
        path.write_bytes(b"image;flagged\n")
        with pytest.raises(OSError, match="other columns"):
            table.add(result, "lost", datetime.now())
        for blank in (b"", b"\n", "\ufeff".encode()):
            path.write_bytes(blank)
            table.add(result, "fourth", datetime.now())
            assert outputs() == ["fourth"]
        rows = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
        table.add(result, "fifth", datetime.now())
        assert outputs() == ["fourth", "fifth"]


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("line_break", ["\r\n", "\n"])
def test_a_csv_saved_without_its_last_line_break_loses_no_row(
    diagnoser, bundle, lesion_file, tmp_path, rows, line_break
):
    path, result = tmp_path / "all.csv", diagnoser.diagnose(lesion_file)
    for names in (["old"] * rows, ["new"]):
        with closing(Spreadsheet(path, bundle.taxonomy.codes, extend=True)) as table:
            for name in names:
                table.add(result, name, datetime.now())
        path.write_bytes(line_break.encode().join(path.read_bytes().splitlines()))
    table = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    assert [row["output"] for row in table] == ["old"] * rows + ["new"]


@pytest.mark.skipif(os.name != "posix", reason="uses permissions and /dev/stdout")
def test_a_second_run_keeps_outputs_private_and_the_csv_spares_the_json(command, lesion_file, tmp_path):
    call = "xcad-infer", lesion_file, "--csv", "out/all.csv", "--out", "out"
    owner = os.geteuid() or 1234, os.getegid() or 2000  # root can give files away
    command(*call, cwd=tmp_path)
    for path in (tmp_path / "out").iterdir():
        path.chmod(0o640)
        os.chown(path, *owner)
    command(*call, cwd=tmp_path)
    kept = [path.stat() for path in (tmp_path / "out").iterdir()]
    assert {(status.st_mode & 0o777, status.st_uid, status.st_gid) for status in kept} == {(0o640, *owner)}
    program = Path(sysconfig.get_path("scripts")) / "xcad-infer"
    with (tmp_path / "printed").open("wb") as printed:
        call = [program, lesion_file, "--json", "--csv", "/dev/stdout"]
        done = subprocess.run(call, stdout=printed, stderr=subprocess.PIPE, encoding="utf-8")
    assert done.returncode == 2 and "would overwrite the JSON" in done.stderr


def test_views_reach_the_model(command, lesion_file):
    one, four = (results_of(command("xcad-infer", lesion_file, "--json", "--views", n))[0] for n in (1, 4))
    assert one["probabilities"] != four["probabilities"]


@pytest.mark.parametrize(("threads", "images", "share"), [(1, 1, 1), (3, 1, 3), (3, 3, 1)])
def test_opencv_gets_one_image_s_share_of_the_threads(lesion_file, threads, images, share):
    report = "import atexit, cv2; atexit.register(lambda: print(cv2.getNumThreads()))"
    arguments = [f"{report}; from xcad.commands.infer import main; main()", f"--threads={threads}"]
    done = subprocess.run([sys.executable, "-c", *arguments, *[lesion_file] * images], capture_output=True, check=True)
    assert int(done.stdout.split()[-1]) == share


def test_a_plain_install_writes_the_picture_and_says_how_to_get_the_report(lesion_file, tmp_path):
    program = "import sys; sys.modules['jinja2'] = None; from xcad.commands.infer import main; main()"
    done = subprocess.run([sys.executable, "-c", program, ".", "--out", "out"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and done.stderr.count(b'pip install ".[report]"') == 1
    assert files_under(tmp_path / "out") == ["lesion.jpg.xcad.png"]


def test_a_plain_call_imports_nothing_that_it_does_not_need(command, lesion_file):
    done = command("xcad-infer", lesion_file, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert "xcad.diagnoser" in imported
    assert not imported & {"rich", "jinja2", "watchfiles", "pydicom", "xcad.picture", "xcad.spreadsheet"}


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_the_progress_bar_goes_to_a_terminal_and_the_results_do_not(lesion_file):
    screen, terminal = os.openpty()
    call = [sys.executable, "-c", "from xcad.commands.infer import main; main()", lesion_file, lesion_file, "--json"]
    done = subprocess.run(call, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):  # Linux ends the output with an error
        while piece := file.read(4096):
            shown += piece
    assert b"1/2" in shown and b"2 diagnosed" in shown and b"schema" not in shown
    assert [result["status"] for result in results_of(done)] == ["ok", "ok"]


def test_two_pictures_of_one_name_keep_their_outputs_in_any_order(command, lesion, tmp_path):
    for folder, pixels in (("a", lesion), ("b", lesion[::-1])):
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels).save(tmp_path / folder / "IMG.jpg")
    for folders in ("ab", "ba"):
        lines = command("xcad-infer", *folders, "--out", "out", cwd=tmp_path).stderr.splitlines()
        (told,) = [line for line in lines if "its name is taken" in line]
        assert told.startswith("b") and told.endswith("IMG.jpg-2.xcad.*")
        assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"IMG.jpg.xcad.png", "IMG.jpg-2.xcad.png"}


def test_a_run_on_one_file_names_an_older_index_that_lists_it(command, lesion_file, tmp_path):
    pytest.importorskip("jinja2")
    command("xcad-infer", ".", "--out", "out", cwd=tmp_path)
    (tmp_path / "other.jpg").write_bytes(lesion_file.read_bytes())
    for name, listed in (("other.jpg", False), ("lesion.jpg", True)):
        done = command("xcad-infer", name, "--views", 2, "--out", "out", cwd=tmp_path)
        assert ("index.xcad.html is from an earlier run" in done.stderr) == listed


def test_dicom_results_are_written_for_dicom_inputs_only(command, lesion, lesion_file, tmp_path):
    pytest.importorskip("highdicom")
    from dicom_files import dicom, pydicom

    (tmp_path / "scan").write_bytes(dicom(lesion, PatientID="P-0017"))
    for _ in range(2):
        done = command("xcad-infer", ".", "--out", "out", "--dicom", cwd=tmp_path)
        assert "lesion.jpg: not a DICOM file" in done.stderr and "2 diagnosed" in done.stderr
    written = sorted((tmp_path / "out").glob("*.dcm"))
    assert [path.name for path in written] == ["scan.xcad.sc.dcm", "scan.xcad.sr.dcm"]
    assert [pydicom.dcmread(path).PatientID for path in written] == ["P-0017"] * 2
    if "html" in ENDINGS:
        assert ">P-0017<" in (tmp_path / "out" / "scan.xcad.html").read_text(encoding="utf-8")
    assert "earlier run" not in done.stderr
    assert (
        "scan.xcad.sr.dcm is from an earlier run" in command("xcad-infer", "scan", "--out", "out", cwd=tmp_path).stderr
    )
    without_folder = Image.open(tmp_path / "out" / "scan.xcad.png")
    assert np.array_equal(pydicom.dcmread(written[0]).pixel_array, without_folder)
    (tmp_path / "scan").write_bytes(dicom(lesion, StudyInstanceUID=None))
    done = command("xcad-infer", "scan", "--out", "out", "--dicom", status=1, cwd=tmp_path)
    assert "Diagnosis" in done.stdout and "StudyInstanceUID" in done.stderr
