import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

import xcad
from xcad.bundle import Bundle
from xcad.drawing import draw_lesion

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, and so would our commands
settings.register_profile(
    "quick", derandomize=True, database=None, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker takes a whole file, and one takes every test of the tiny model, so that it is trained once."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group("tiny" if "trained" in item.fixturenames else item.path.name))


@pytest.fixture(scope="session")
def command():
    """Runs one of the installed commands, which must never show a traceback."""

    def run(name, *arguments, status=0, **options):
        program = Path(sysconfig.get_path("scripts")) / name
        done = subprocess.run([program, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def bundle():
    return Bundle()


@pytest.fixture(scope="session")
def diagnoser():
    with xcad.Diagnoser(backend="cpu") as opened:
        yield opened


@pytest.fixture(scope="session")
def lesion():
    return draw_lesion()[0]


@pytest.fixture
def lesion_file(tmp_path, lesion):
    Image.fromarray(lesion).save(tmp_path / "lesion.jpg", quality=95)
    return tmp_path / "lesion.jpg"


@pytest.fixture(scope="session")
def real_data():
    if "XCAD_DATA" not in os.environ:
        pytest.skip("needs real images: set XCAD_DATA to the folder of data sets")
    return Path(os.environ["XCAD_DATA"])
