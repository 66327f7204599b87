"""A Diagnoser in a host that forks, handles signals and exits."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")

START = """
import atexit, gc, os, signal, sys, threading, xcad
from xcad.decoding import Decoder

def status():
    try:
        return diagnoser.diagnose(sys.argv[1]).status
    except xcad.XcadError as error:
        return error.code

def during_next_call(action):
    usual = Decoder.upload
    def upload(*arguments):
        Decoder.upload = usual
        action()
        usual(*arguments)
    Decoder.upload = upload

def in_child(action):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        action()
        sys.exit()
    print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
OPEN = 'diagnoser = xcad.Diagnoser(backend="cpu", threads=4); status()\n'


@pytest.fixture
def said_by(lesion_file):
    def run(script):
        command = [sys.executable, "-uW", "ignore", "-c", START + script, lesion_file]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("pass", "ok"),
        ("diagnoser.close()", "closed"),
        ('diagnoser = xcad.Diagnoser(backend="cpu"); gc.collect()', "ok"),
    ],
)
def test_a_forked_child_may_use_close_or_replace_what_it_inherits(said_by, first, expected):
    script = f"def work():\n global diagnoser\n {first}\n print(status())\nin_child(work)\nprint(status())"
    assert said_by(OPEN + script) == [expected, "exit 0", "ok"]


def test_a_child_forked_during_a_call_is_refused_and_does_not_hang(said_by):
    script = """
        inside, forked = threading.Event(), threading.Event()
        during_next_call(lambda: inside.set() or forked.wait())
        threading.Thread(target=lambda: print(status())).start()
        inside.wait()
        in_child(lambda: print(status()) or diagnoser.close())
        forked.set()
    """
    assert said_by(OPEN + textwrap.dedent(script)) == ["closed", "exit 0", "ok"]


def test_a_forked_child_runs_on_none_of_its_parent_s_thread_pools(said_by):
    script = """
        import cv2, onnxruntime
        cv2.setNumThreads(4)
        before, run, pools = diagnoser.diagnose(sys.argv[1]), onnxruntime.InferenceSession.run_with_iobinding, set()
        def noting(session, *arguments):
            pools.add(session.get_session_options().intra_op_num_threads)
            run(session, *arguments)
        def work():
            onnxruntime.InferenceSession.run_with_iobinding = noting
            print(diagnoser.diagnose(sys.argv[1]).probabilities == before.probabilities, pools, cv2.getNumThreads())
        in_child(work)
        print(cv2.getNumThreads())
    """
    assert said_by(OPEN + textwrap.dedent(script)) == ["True {1} 1", "exit 0", "4"]


@pytest.mark.parametrize("change", ["pass", "shutil.copytree(Bundle('breast-mass').folder, model)"])
def test_a_forked_child_keeps_a_model_whose_files_are_gone_or_replaced(said_by, tmp_path, change):
    script = f"""
        import shutil
        from xcad.bundle import Bundle
        model = shutil.copytree(Bundle().folder, {str(tmp_path / "model")!r})
        diagnoser = xcad.Diagnoser(model, "cpu", threads=4)
        shutil.rmtree(model)
        {change}
        threading.Event().wait(0.5)  # for its pool to fall asleep
        in_child(lambda: print(status()))
    """
    assert said_by(textwrap.dedent(script)) == ["ok", "exit 0"]


def test_a_signal_s_handler_may_close_during_a_call(said_by):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: diagnoser.close())
        during_next_call(lambda: signal.raise_signal(signal.SIGTERM))
        print(status(), status())
    """
    assert said_by(OPEN + textwrap.dedent(script)) == ["ok closed"]


def test_an_exit_handler_may_diagnose(said_by):
    assert said_by("atexit.register(lambda: print(status()))\n" + OPEN) == ["ok"]
