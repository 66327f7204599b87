import json
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from serving import PATIENCE

from xcad_benchmarks.service.cases import Bad, Good
from xcad_benchmarks.service.load import judge
from xcad_benchmarks.service.process import Answer


def test_a_short_run_accounts_for_every_request(command):
    arguments = ["service", "--backend=cpu", "--rounds=1", "--requests=50", "--json"]
    figures = json.loads(command("xcad-bench", *arguments, timeout=PATIENCE).stdout)["figures"]
    values = {figure["name"]: figure["value"] for figure in figures}
    assert (values["Right diagnoses"], values["Bad requests refused with their cause"]) == (45, 5)
    assert values["Service / library"] > 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_terminated_run_takes_its_service_with_it():
    program = Path(sysconfig.get_path("scripts")) / "xcad-bench"
    with subprocess.Popen([program, "service", "--backend=cpu", "--rounds=1000"], stderr=subprocess.PIPE) as bench:
        own, deadline = Path(f"/proc/{bench.pid}"), time.monotonic() + PATIENCE
        while not any("socket" in str(file.resolve()) for file in (own / "fd").iterdir()):  # its client has connected
            assert bench.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        (service,) = (own / f"task/{bench.pid}/children").read_text().split()
        bench.terminate()
        assert b"Traceback" not in bench.communicate(timeout=PATIENCE)[1]
    assert bench.returncode == 143 and not Path(f"/proc/{service}").exists()


@pytest.mark.parametrize(
    ("status", "fields", "sent_bad", "expected"),
    [
        (200, {"diagnosis": "b"}, False, "mixed"),
        (200, {"diagnosis": "a", "image": "another.jpg"}, False, "mixed"),
        (200, {"diagnosis": "a"}, True, "mixed"),
        (200, {"diagnosis": "c"}, False, "wrong"),
        (400, {"diagnosis": None, "malignancy": None, "reason": {"code": "empty_file"}}, False, "wrong"),
        (500, {"diagnosis": None, "malignancy": None, "reason": {"code": "error"}}, True, "wrong"),
    ],
)
def test_a_faulty_answer_would_be_counted(status, fields, sent_bad, expected):
    good = [Good(b"a", {"diagnosis": "a"}), Good(b"b", {"diagnosis": "b"})]
    case = Bad(b"", 400, "empty_file") if sent_bad else good[0]
    assert judge(Answer(status, fields), case, None, good) == expected
