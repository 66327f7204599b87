import json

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
