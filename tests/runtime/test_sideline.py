"""The second thread, and the one call that leaves it room."""

import gc
import subprocess
import sys
import threading
import weakref
from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xcad
from xcad.backends.onnx_runtime import CpuBackend
from xcad.decoding import Decoder
from xcad.drawing import draw_lesion
from xcad.sideline import Sideline


@pytest.fixture(scope="module")
def decoders(bundle):
    with closing(CpuBackend(bundle, "int8", 1)) as backend:
        yield Decoder(bundle, backend), Decoder(bundle, backend, stepwise=True)


@given(seed=st.integers(0, 10_000), colour=st.tuples(*[st.integers(10, 220)] * 3))
def test_one_call_gives_what_the_steps_give(bundle, decoders, seed, colour):
    assert [decoder.joined for decoder in decoders] == [True, False]
    pixels, summaries = bundle.preprocessing.apply(draw_lesion(seed, (200, 150), colour)[0]), []
    joined, stepwise = (asdict(decoder(pixels, summaries.append)) for decoder in decoders)
    for name, value in joined.items():
        np.testing.assert_allclose(value, stepwise[name], atol=1e-5, err_msg=name)
    np.testing.assert_array_equal(summaries, [stepwise["summary"]])


def test_two_threads_refuse_and_warn_as_one_does(lesion):
    noise = np.random.default_rng(0).integers(256, size=lesion.shape, dtype=np.uint8)
    pictures = [lesion, noise, lesion // 3, lesion[..., [1, 1, 1]]] * 3
    with xcad.Diagnoser(backend="cpu", threads=1) as one, xcad.Diagnoser(backend="cpu", threads=2) as two:
        alone, helped = ([each.diagnose(picture, channels="rgb") for picture in pictures] for each in (one, two))
    assert helped == alone
    assert len({(result.reason, result.warnings) for result in alone}) == 4


def test_a_late_job_holds_nothing_of_the_caller_s_array(lesion, monkeypatch):
    late = []
    monkeypatch.setattr(Sideline, "offer", lambda _, job: late.append(job) or job)
    frame = lesion.copy()
    with xcad.Diagnoser(backend="cpu", threads=2) as diagnoser:
        diagnoser.diagnose(frame, channels="rgb")
    released = weakref.ref(frame)
    del frame
    assert len(late) == 1 and released() is None


@pytest.mark.parametrize("closes", [True, False])
def test_no_thread_outlives_its_diagnoser(lesion, closes):
    before = set(threading.enumerate())
    diagnoser = xcad.Diagnoser(backend="cpu", threads=2)
    diagnoser.diagnose(lesion, channels="rgb")
    [thread] = set(threading.enumerate()) - before
    if closes:
        diagnoser.close()
    else:
        del diagnoser
        gc.collect()
    assert not thread.is_alive()


def test_a_job_runs_aside_and_nobody_waits_for_one_that_is_stuck():
    sideline, started, release = Sideline(), threading.Event(), threading.Event()
    first = sideline.offer(lambda: started.set() or threading.current_thread())
    assert started.wait(60)
    started.clear()
    sideline.offer(lambda: started.set() or release.wait())
    assert started.wait(60)
    assert first() is not threading.current_thread()
    assert sideline.offer(threading.current_thread)() is threading.current_thread()
    release.set()
    sideline.close()


def test_a_job_s_error_reaches_the_caller():
    sideline = Sideline()
    value = sideline.offer(lambda: 1 / 0)
    sideline.close()
    with pytest.raises(ZeroDivisionError):
        value()


def test_a_host_s_thread_can_diagnose_after_its_main_thread_has_ended(lesion_file):
    script = """
import sys, threading, xcad
diagnoser = xcad.Diagnoser(backend="cpu", threads=2)
diagnoser.diagnose(sys.argv[1])
threading.Thread(target=lambda: threading.main_thread().join() or print(diagnoser.diagnose(sys.argv[1]).status)).start()
"""
    done = subprocess.run([sys.executable, "-c", script, lesion_file], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok\n", "")
