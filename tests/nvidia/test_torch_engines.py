"""Which bundles the test engines take. A refusal skips the GPU tests that use them, so a wrong one would go unseen."""

import sys
from pathlib import Path

import pytest

from xcad.bundle import FORMAT, Bundle
from xcad.errors import BackendError

torch_engines = pytest.importorskip("xcad_benchmarks.torch_engines")

RELEASED = [Path(__file__).parents[1] / "released" / f"format-{version + 1}" / "bundle" for version in range(FORMAT)]


@pytest.mark.parametrize("model", ["dermoscopy", "breast-mass", *RELEASED[1:]])
def test_a_bundle_with_today_s_tensors_gets_as_far_as_the_device(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(BackendError, match="pip install pycuda"):
        torch_engines.open_torch_engines(Bundle(model))


def test_a_bundle_whose_sentence_step_says_one_word_is_refused():
    with pytest.raises(BackendError, match="sentence_step has other tensors: export it again"):
        torch_engines.open_torch_engines(Bundle(RELEASED[0]))
