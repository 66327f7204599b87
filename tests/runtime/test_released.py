"""Bundles that earlier releases wrote."""

import json
from contextlib import closing
from pathlib import Path

import pytest

import xcad
from xcad import known_answer
from xcad.backends.selection import Request, open_backend
from xcad.bundle import FORMAT, Bundle

RELEASED = Path(__file__).parents[1] / "released"

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT + 1))


def test_a_bundle_gives_the_result_that_its_release_gave(lesion, version):
    expected = json.loads((RELEASED / f"format-{version}" / "result.json").read_text())
    with xcad.Diagnoser(RELEASED / f"format-{version}" / "bundle", "cpu", "fp32") as diagnoser:
        result = diagnoser.diagnose(lesion, channels="rgb", force=True).to_dict()
    assert result.keys() >= expected.keys()
    assert (result["sentence"], result["model"]) == (expected["sentence"], expected["model"])
    assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=2e-3)
    assert [each["code"] for each in result["warnings"]] == [each["code"] for each in expected["warnings"]]


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_bundle_gives_its_known_answer(precision, version):
    bundle = Bundle(RELEASED / f"format-{version}" / "bundle")
    assert bundle.manifest["format"] == version
    with closing(open_backend(bundle, Request("cpu", precision))) as backend:
        assert backend.info.precision == ("int8" if precision == "auto" and version != 3 else "fp32")
        assert known_answer.check(bundle, backend) <= known_answer.TOLERANCES[backend.info.precision]
