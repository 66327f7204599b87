"""Saving a run's state."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from xcad_training.storage import load_state, save_state

_LIMITED = """
import pathlib, resource, sys, torch
from xcad_training.storage import save_state

state = {"features": torch.ones(2**25)}
in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_FSIZE, (2**28,) * 2)
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**26,) * 2)
save_state(pathlib.Path(sys.argv[1]), state)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**10,) * 2)
try:
    save_state(pathlib.Path(sys.argv[1]), {"features": torch.zeros(2**10)})
except OSError as error:
    print(error)
"""


@settings(max_examples=25)
@given(st.lists(st.tuples(st.slices(6), st.booleans()), min_size=1, max_size=4))
def test_views_of_one_tensor_come_back_as_they_were(tmp_path_factory, cuts):
    whole, path = torch.arange(18.0).view(6, 3), tmp_path_factory.mktemp("state") / "state"
    views = [whole[cut.start : cut.stop].T if turned else whole[cut.start : cut.stop] for cut, turned in cuts]
    save_state(path, {"views": views, "moments": {0: whole}})
    stored = load_state(path)
    assert [view.tolist() for view in stored["views"]] == [view.tolist() for view in views]
    assert torch.equal(stored["moments"][0], whole)


def test_a_saved_state_is_as_readable_as_any_other_file(tmp_path):
    save_state(tmp_path / "state", {"weights": torch.ones(2)})
    (tmp_path / "other").touch()
    assert (tmp_path / "state").stat().st_mode == (tmp_path / "other").stat().st_mode


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, for the limits")
def test_saving_needs_no_room_for_a_copy_and_a_full_disk_loses_nothing(tmp_path):
    path = tmp_path / "state"
    done = subprocess.run([sys.executable, "-c", _LIMITED, path], capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    assert f"can't write {path}" in done.stdout and "File too large" in done.stdout
    assert list(tmp_path.iterdir()) == [path] and load_state(path)["features"].all()
