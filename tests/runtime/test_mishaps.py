"""Whatever stops a batch or its writing, finished results are kept, and no file is left half-written."""

import csv
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="causes the mishaps with Linux's signals and limits")

PROGRAM = Path(sysconfig.get_path("scripts")) / "xcad-infer"


def fill(folder, source, count):
    folder.mkdir()
    for number in range(count):
        shutil.copy(source, folder / f"{number:03}.jpg")


def whole_rows(path):
    assert path.read_bytes().endswith(b"\r\n")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert all(len(row["model_sha256"]) == 64 for row in rows)
    return rows


@pytest.mark.parametrize("name", ["infer", "serve", "doctor", "train", "export", "bench"])
def test_ctrl_c_is_quiet_while_a_command_loads(tmp_path, name):
    (tmp_path / "typer.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([PROGRAM.with_name(f"xcad-{name}")], env=environment, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


@pytest.mark.parametrize(("mishap", "status"), [("interrupt", 130), ("closed pipe", 1)])
def test_a_batch_that_is_stopped(lesion_file, tmp_path, mishap, status):
    fill(tmp_path / "in", lesion_file, 200)
    call = [PROGRAM, "in", "--json", "--out", "out", "--csv", "all.csv"]
    with subprocess.Popen(call, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        if mishap == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        messages = process.stderr.read().decode()
    assert process.returncode == status and "not reached" in messages
    assert "Traceback" not in messages and "Exception" not in messages
    rows = whole_rows(tmp_path / "all.csv")
    assert 0 < len(rows) < 200 and not list(tmp_path.rglob(".*"))
    for row in rows:
        Image.open(tmp_path / "out" / f"{row['output']}.xcad.png").verify()
    if find_spec("jinja2"):
        assert "The run stopped early" in (tmp_path / "out" / "index.xcad.html").read_text(encoding="utf-8")


def test_a_full_disk(command, lesion_file, tmp_path):
    import resource

    def allow_small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1200, 1200))

    fill(tmp_path / "in", lesion_file, 6)
    options = {"cwd": tmp_path, "preexec_fn": allow_small_files_only}
    done = command("xcad-infer", "in", "--json", "--out", "out", "--csv", "all.csv", status=1, **options)
    assert len(done.stdout.splitlines()) == 6 and "all.csv: can't be written" in done.stderr
    assert 0 < len(whole_rows(tmp_path / "all.csv")) < 6 and os.listdir(tmp_path / "out") == []


def test_standard_output_on_a_full_disk(lesion_file):
    with open("/dev/full", "wb") as full:
        buffered = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run([PROGRAM, lesion_file], stdout=full, stderr=subprocess.PIPE, env=buffered)
    assert done.returncode == 1 and done.stderr.count(b"No space left") == 1


def test_a_read_only_folder_and_a_locked_csv(command, lesion_file, tmp_path):
    def heed_permissions():
        drop_capability, override_permissions = 24, 1  # root would write anywhere
        ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)

    (tmp_path / "out").mkdir(mode=0o555)
    (tmp_path / "all.csv").write_bytes(b"yesterday")
    (tmp_path / "all.csv").chmod(0o444)
    options = {"cwd": tmp_path, "preexec_fn": heed_permissions}
    if subprocess.run(["test", "-w", "out"], **options).returncode == 0:
        pytest.skip("this user can write to a read-only folder")
    done = command("xcad-infer", lesion_file, "--out", "out", status=1, **options)
    assert "Diagnosis" in done.stdout and "Permission denied" in done.stderr
    done = command("xcad-infer", lesion_file, "--csv", "all.csv", status=1, **options)
    assert "open in another program" in done.stderr and (tmp_path / "all.csv").read_bytes() == b"yesterday"
