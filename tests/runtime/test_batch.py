import os
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xcad.batch import Job, PackedJobs, in_order
from xcad.errors import ImageError

names = st.binary(max_size=12).filter(lambda name: b"\0" not in name).map(os.fsdecode)


@pytest.mark.skipif(os.name == "nt", reason="its file names are not bytes")
@given(st.lists(st.builds(Job, names, names, st.sampled_from([None, ImageError("unreadable")]), st.none())))
def test_packing_keeps_every_job_whatever_its_name(jobs):
    packed = PackedJobs(iter(jobs))
    assert (list(packed), list(packed), len(packed)) == (jobs, jobs, len(jobs))


@given(pauses=st.lists(st.sampled_from([0, 0.001, 0.004]), max_size=16), workers=st.integers(1, 4))
def test_each_item_is_worked_on_once_and_comes_in_its_turn(pauses, workers):
    begun = []

    def work(index):
        begun.append((index, threading.get_ident()))
        time.sleep(pauses[index])
        return index

    assert list(in_order(work, range(len(pauses)), workers)) == list(range(len(pauses)))
    assert sorted(index for index, _ in begun) == list(range(len(pauses)))
    assert len({thread for _, thread in begun}) <= workers


def test_two_workers_work_at_once_and_a_failure_loses_nothing_before_it():
    both, results = threading.Barrier(2, timeout=20), []

    def work(index):
        both.wait()
        return 1 / (1 - index)

    with pytest.raises(ZeroDivisionError):
        results.extend(in_order(work, range(2), 2))
    assert results == [1]
