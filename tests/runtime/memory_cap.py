"""Loading files in a process that has little memory to spare."""

import subprocess
import sys

import pytest

_SCRIPT = """
import pathlib, resource, sys, xcad

xcad.load_image(sys.argv[1])
in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 150 * 2**20,) * 2)
for path in sys.argv[2:]:
    try:
        xcad.load_image(path)
    except xcad.ImageError as error:
        print("out_of_memory" if "memory" in str(error) else error.code)
"""


def codes_under_a_memory_cap(folder, ordinary, files):
    """Each file's error code. An `ordinary` file loads the decoder before the cap; a number is a file of that size."""
    if sys.platform != "linux":
        pytest.skip("needs Linux, for the memory cap")
    paths = []
    for index, content in enumerate([ordinary, *files]):
        paths.append(folder / str(index))
        with paths[-1].open("wb") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    done = subprocess.run([sys.executable, "-c", _SCRIPT, *paths], capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
