import csv
import io
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import pytest
from PIL import Image

from xcad.arrivals import Arrivals
from xcad.drawing import draw_lesion
from xcad.errors import XcadError

pytest.importorskip("watchfiles")
from xcad.watching import watch_captures

SETTLE, PAUSE, GIVE_UP = 0.05, 0.6, 20


def photograph(seed, format="JPEG"):
    encoded = io.BytesIO()
    Image.fromarray(draw_lesion(seed, (400, 300))[0]).save(encoded, format)
    return encoded.getvalue()


@contextmanager
def watching(folder, patience=GIVE_UP, **more):
    """Gives a function that waits for the next capture, and the names that have arrived. None may be left over."""
    stop, ready, captures, arrivals = threading.Event(), threading.Event(), queue.SimpleQueue(), []

    def watch():
        options = {"on_ready": ready.set, "on_arrival": lambda path: arrivals.append(Path(path).name)}
        for capture in watch_captures(str(folder), stop=stop, settle=SETTLE, patience=patience, **options, **more):
            captures.put(capture)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        assert ready.wait(GIVE_UP)
        yield lambda: captures.get(timeout=GIVE_UP), arrivals
    finally:
        stop.set()
        thread.join()
    assert captures.empty()


@pytest.mark.parametrize(("format", "reserved"), [("JPEG", False), ("PNG", False), ("BMP", True)])
def test_a_writer_that_pauses_gives_one_whole_capture(tmp_path, format, reserved):
    content = photograph(0, format)
    with watching(tmp_path) as (next_capture, arrivals), (tmp_path / "slow").open("wb", buffering=0) as file:
        file.truncate(len(content) if reserved else 0)
        file.write(content[: len(content) // 2])
        (tmp_path / "quick").write_bytes(photograph(1))
        assert Path(next_capture().path).name == "quick" and "slow" in arrivals
        time.sleep(PAUSE)
        file.write(content[len(content) // 2 :])
        assert next_capture()[1:] == (content, None)
    assert sorted(arrivals) == ["quick", "slow"]


def test_a_new_picture_under_an_old_name_is_a_capture_and_nothing_else_is(tmp_path):
    (tmp_path / "old.jpg").write_bytes(photograph(0))
    first = tmp_path / "visit" / "IMG_0001.JPG"
    with watching(tmp_path) as (next_capture, arrivals):
        first.parent.mkdir()
        for seed in (1, 2):
            first.write_bytes(photograph(seed))
            assert next_capture().content == photograph(seed)
        with first.open("ab") as file:
            file.write(b"metadata, added later")
        (tmp_path / "old.jpg").chmod(0o600)
        for name in (".hidden.jpg", "a.jpg.xcad.png", "Thumbs.db", "old.jpg_original", "upload.part"):
            (tmp_path / name).write_bytes(photograph(3))
        time.sleep(PAUSE)
        first.parent.rename(tmp_path / "renamed")
        time.sleep(PAUSE)
        (tmp_path / "upload.part").rename(tmp_path / "last.jpg")
        assert next_capture().content == photograph(3)
    assert arrivals == ["IMG_0001.JPG", "IMG_0001.JPG", "last.jpg"]


@pytest.mark.parametrize("older", [0, 3600])
def test_polling_finds_a_new_picture_whose_time_is_not_later(tmp_path, monkeypatch, older):
    monkeypatch.setenv("WATCHFILES_FORCE_POLLING", "1")
    (tmp_path / "IMG").write_bytes(photograph(0))
    written = (tmp_path / "IMG").stat().st_mtime - older
    with watching(tmp_path) as (next_capture, _):
        (tmp_path / ".copy").write_bytes(photograph(1))
        os.utime(tmp_path / ".copy", (written, written))
        (tmp_path / ".copy").replace(tmp_path / "IMG")
        assert next_capture().content == photograph(1)


@pytest.mark.parametrize("reported", [("old", "new"), ("new", "old")])
def test_a_move_whose_names_are_reported_apart_is_no_capture(tmp_path, reported):
    (tmp_path / "old").write_bytes(photograph(0))
    arrivals = []
    files = Arrivals([str(tmp_path / "old")], arrivals.append, print, SETTLE, GIVE_UP)
    (tmp_path / "old").rename(tmp_path / "new")
    shutil.copy2(tmp_path / "new", tmp_path / "copy")
    for name in (*reported, "copy"):
        files.notice([str(tmp_path / name)])
    assert arrivals == [str(tmp_path / "copy")]


def test_a_linked_folder_that_changes_is_no_overlooked_file(tmp_path):
    (tmp_path / "archive").mkdir()
    os.utime(tmp_path / "archive", (0, 0))
    (tmp_path / "link").symlink_to(tmp_path / "archive")
    (tmp_path / "IMG").touch()
    files = Arrivals([str(tmp_path / name) for name in ("link", "IMG")], print, print, SETTLE, GIVE_UP)
    for name in ("archive/new", "IMG"):
        (tmp_path / name).write_bytes(b"more")
    assert files.overlooked() == [str(tmp_path / "IMG")]


def test_a_bad_file_is_reported_and_the_watch_goes_on(tmp_path):
    with watching(tmp_path, patience=0.2) as (next_capture, _):
        (tmp_path / "cut.jpg").write_bytes(photograph(0)[:3000])
        assert next_capture().error.code == "damaged_image"
        (tmp_path / "cut.jpg").write_bytes(photograph(0))
        assert next_capture().error is None


@pytest.mark.skipif(sys.platform != "linux", reason="others refuse such names")
def test_a_name_that_is_not_utf8_is_a_capture_like_another(tmp_path):
    with watching(tmp_path) as (next_capture, _):
        for seed, name in enumerate(map(os.fsdecode, [b"M\xfcller.jpg", b"next.jpg", b"\xfc/a.jpg", b"last.jpg"])):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(photograph(seed))
            assert next_capture().path == str(tmp_path / name)
    with watching(tmp_path / os.fsdecode(b"\xfc")) as (next_capture, _):
        (tmp_path / os.fsdecode(b"\xfc/b.jpg")).write_bytes(photograph(4))
        assert next_capture().content == photograph(4)


@pytest.mark.parametrize("polling", ["false", "true"])
def test_a_folder_stays_watched_whatever_becomes_of_links_to_it(tmp_path, monkeypatch, polling):
    monkeypatch.setenv("WATCHFILES_FORCE_POLLING", polling)
    (tmp_path / "day").mkdir()
    (tmp_path / "today").symlink_to("day")
    (tmp_path / "circle").symlink_to(".")
    with watching(tmp_path) as (next_capture, _):
        for seed in (0, 1):
            (tmp_path / "day" / str(seed)).write_bytes(photograph(seed))
            assert next_capture().content == photograph(seed)
            (tmp_path / "today").unlink(missing_ok=True)
            time.sleep(PAUSE)


@pytest.mark.parametrize("clear", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("yesterday"))])
def test_a_folder_that_is_replaced_is_followed(tmp_path, clear):
    (folder := tmp_path / "today").mkdir()
    stop = threading.Event()
    (give_up := threading.Timer(GIVE_UP, stop.set)).start()
    captures = watch_captures(str(folder), stop=stop, on_ready=lambda: (folder / "0").write_bytes(photograph(0)))
    try:
        for seed in (1, 2, 3):
            assert next(captures).content == photograph(seed - 1)
            clear(folder)
            folder.mkdir()
            shutil.rmtree(tmp_path / "yesterday", ignore_errors=True)
            (folder / str(seed)).write_bytes(photograph(seed))
    finally:
        give_up.cancel()
        captures.close()


def test_a_dicom_file_sent_again_for_another_patient_is_a_capture(tmp_path):
    from dicom_files import COLOUR, dicom

    with watching(tmp_path) as (next_capture, _):
        for patient in ("17", "71"):
            (tmp_path / "sent.part").write_bytes(content := dicom(COLOUR, PatientID=patient))
            (tmp_path / "sent.part").replace(tmp_path / "IM1")
            assert next_capture().content == content


def test_a_picture_that_takes_the_name_of_a_broken_one_arrives_anew(tmp_path):
    with watching(tmp_path) as (next_capture, arrivals):
        (tmp_path / "x").write_bytes(photograph(0)[:3000])
        time.sleep(PAUSE)
        for seed, name in enumerate("yx", 1):
            (tmp_path / name).write_bytes(photograph(seed))
            assert next_capture().content == photograph(seed)
    assert arrivals == ["x", "y", "x"]


def test_files_that_turn_up_together_come_oldest_first(tmp_path):
    names, watched, staged = ["IMG_9999", "IMG_0001", "IMG_0002"], tmp_path / "watched", tmp_path / "staged"
    for folder in (watched, staged):
        folder.mkdir()
    for seed, name in enumerate(names):
        (staged / name).write_bytes(photograph(seed))
        os.utime(staged / name, (seed, seed))
    with watching(watched) as (next_capture, arrivals):
        staged.rename(watched / "visit")
        assert [Path(next_capture().path).name for _ in names] == arrivals == names


def test_a_rename_by_way_of_a_temporary_name_is_no_capture_and_a_removal_is_told(tmp_path):
    removed = queue.SimpleQueue()
    with watching(tmp_path, on_removal=removed.put) as (next_capture, arrivals):
        (tmp_path / "a").write_bytes(photograph(0))
        next_capture()
        (tmp_path / "cut").write_bytes(photograph(1)[:3000])
        for old, new in (("a", "a.tmp"), ("a.tmp", "b")):
            (tmp_path / old).rename(tmp_path / new)
            time.sleep(PAUSE)
        (tmp_path / "cut").unlink()
        assert Path(removed.get(timeout=GIVE_UP)).name == "cut"
    assert arrivals == ["a", "cut"]


def test_a_link_to_a_folder_is_reported_and_its_files_are_no_captures(tmp_path):
    watched, archive, unwatched = tmp_path / "watched", tmp_path / "archive", queue.SimpleQueue()
    for folder in (watched, archive):
        folder.mkdir()
    (archive / "old.jpg").write_bytes(photograph(0))
    (watched / "early").symlink_to(archive)
    with watching(watched, on_unwatched=unwatched.put) as (next_capture, arrivals):
        (watched / "late").symlink_to(archive)
        assert [Path(unwatched.get(timeout=GIVE_UP)).name for _ in range(2)] == ["early", "late"]
        (watched / "new.jpg").write_bytes(photograph(1))
        assert next_capture().content == photograph(1)
    assert arrivals == ["new.jpg"] and unwatched.empty()


def test_a_temporary_file_from_before_the_watch_and_a_hidden_folder_that_is_named_count(tmp_path):
    (hidden := tmp_path / ".in").mkdir()
    (tmp_path / "a.jpg.part").write_bytes(photograph(0))

    def deliver():
        (tmp_path / "a.jpg.part").rename(tmp_path / "a.jpg")
        (hidden / "b.jpg").write_bytes(photograph(1))

    (give_up := threading.Timer(GIVE_UP, (stop := threading.Event()).set)).start()
    with closing(watch_captures(str(tmp_path), str(hidden), stop=stop, on_ready=deliver, settle=SETTLE)) as captures:
        names = {Path(capture.path).name for capture in islice(captures, 2)}
    give_up.cancel()
    assert names == {"a.jpg", "b.jpg"}


_WATCH_APART = """
import os, sys, tempfile, threading, time
from pathlib import Path
import xcad
from xcad.watching import watch_captures

content = sys.stdin.buffer.read()
xcad.load_image(content)  # its imports may be root's alone
if os.geteuid() == 0:  # who could read anything
    os.setuid(65534)
with tempfile.TemporaryDirectory() as scratch:
    (watched := Path(scratch, os.fsdecode(b"Z\\xc3\\xbcrich"))).mkdir()
    day, private = watched / "day", watched / "private.jpg"

    def deliver_unreadable():
        day.mkdir(mode=0)
        private.touch(mode=0o200)
        private.write_bytes(content)

    def open_up(folder):
        print("unwatched", Path(folder).name)
        day.chmod(0o700)

    threading.Thread(target=lambda: (time.sleep(20), os._exit(1)), daemon=True).start()
    captures = watch_captures(str(watched), on_ready=deliver_unreadable, on_unwatched=open_up, settle=0, patience=0.3)
    print(next(captures).error.code)
    private = private.rename(watched / "renamed.jpg")
    private.chmod(0o600)
    print(next(captures).content == content)
    private.chmod(0)  # which makes no new capture of it
    (brief := day / "brief").mkdir(mode=0)  # unreadable only while the system meets it, as with `cp -a`
    time.sleep(0.05)
    brief.chmod(0o700)
    for name in ("first", "second"):
        (brief / name).write_bytes(content)
        print(Path(next(captures).path).name)
    (day / os.fsdecode(b"M\\xc3\\xbcller.jpg")).write_bytes(content)
    print(os.fsencode(Path(next(captures).path).name))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="changes the user and the locale")
@pytest.mark.parametrize("polling", ["false", "true"])
def test_what_becomes_readable_is_watched_in_a_locale_that_is_not_utf8(monkeypatch, polling):
    monkeypatch.setenv("WATCHFILES_FORCE_POLLING", polling)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [sys.executable, "-c", _WATCH_APART], input=photograph(0), env=ascii_only, capture_output=True
    )
    expected = ["unwatched day", "unreadable_file", "True", "first", "second", str("Müller.jpg".encode())]
    assert done.stdout.decode().splitlines() == expected, done.stderr.decode()


def test_a_folder_that_vanishes_is_an_error(tmp_path):
    with pytest.raises(XcadError, match="is gone"):
        next(watch_captures(str(tmp_path), on_ready=lambda: shutil.rmtree(tmp_path)))


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_the_command_keeps_every_capture_of_one_name(tmp_path, diagnoser):
    program = Path(sysconfig.get_path("scripts")) / "xcad-infer"
    call = [program, ".", "--watch", "--json", "--out", "out", "--csv", "day.csv", "--backend", "cpu"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    for seeds in [(0, 1, 2), (3,)]:
        with subprocess.Popen(call, cwd=tmp_path, **pipes) as process:
            try:
                assert any(line.startswith("Watching") for line in process.stderr)
                for seed in seeds:
                    if seed == 2:  # another program collects a capture's files, and its row remains
                        for path in (tmp_path / "out").glob("IMG.JPG-2.*"):
                            path.unlink()
                    (tmp_path / "IMG.JPG").write_bytes(photograph(seed))
                    scores = json.loads(process.stdout.readline())["probabilities"]
                    assert scores == pytest.approx(diagnoser.diagnose(photograph(seed)).probabilities, abs=1e-4)
            finally:
                process.send_signal(signal.SIGINT)
            assert process.stdout.read() == "" and process.wait() == 130
            assert process.stderr.read().splitlines()[-1].startswith(f"{len(seeds)} diagnosed, 0 unsuitable, 0 failed")
    pictures = {path.name for path in (tmp_path / "out").glob("*.png")}
    assert pictures == {"IMG.JPG.xcad.png", "IMG.JPG-2.xcad.png", "IMG.JPG-3.xcad.png"}
    rows = list(csv.DictReader((tmp_path / "day.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == 4 and [row["output"] for row in rows[:3]] == ["IMG.JPG", "IMG.JPG-2", "IMG.JPG-3"]
