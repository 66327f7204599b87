"""The two ways in which xcad-infer goes through images: a batch, and watching folders."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from xcad.batch import Job, PackedJobs, discover, find_jobs, in_order, is_own_table
from xcad.commands.common import complain
from xcad.commands.progress import with_progress
from xcad.commands.recorder import Recorder
from xcad.examination import Examination
from xcad.files import first_bytes, same_file

Examine = Callable[[Job], Examination]


def plan_batch(arguments: Sequence[str], table: Path | None, with_outputs: bool = True) -> PackedJobs:
    jobs = find_jobs(arguments) if with_outputs else discover(arguments)
    if table is not None and is_own_table(table):
        jobs = (job for job in jobs if not same_file(job.path, table) or job.path in arguments)
    return PackedJobs(jobs)


def keeps_earlier(overview: Path, jobs: PackedJobs) -> bool:
    """Whether to spare a CSV or index, which it says: a mistyped name or an unmounted share must not cost results."""
    if any(job.error is None and os.path.exists(job.path) for job in jobs) or not first_bytes(overview, 1):
        return False
    complain(f"{overview} keeps an earlier run's results, since no image was found")
    return True


def run_batch(jobs: PackedJobs, examine: Examine, workers: int, recorder: Recorder, summed_up: bool) -> None:
    indexed = summed_up and recorder.folder is not None and not keeps_earlier(recorder.folder.index, jobs)
    try:
        with (
            closing(in_order(examine, jobs, workers)) as examinations,
            closing(with_progress(examinations, len(jobs))) as awaited,
        ):
            for examination in awaited:
                recorder.record(examination)
        if recorder.counts["ok"]:
            recorder.show_notices()
    finally:  # also after Ctrl-C or a closed pipe
        not_reached = len(jobs) - recorder.counts["all"]
        if indexed:
            recorder.write_index(not_reached)
        if summed_up:
            recorder.summarise(not_reached)
        else:
            recorder.check_old_index()


def run_watch(folders: Sequence[str], examine: Examine, recorder: Recorder) -> None:
    from xcad.watching import watch_captures

    def announce() -> None:
        recorder.show_notices()
        complain(f"Watching {', '.join(folders)} for new captures. Ctrl-C stops.")

    roots: dict[Path, str] = {}

    def note_roots(_: str) -> None:
        """At each arrival, since a link may have been pointed at another folder."""
        roots.update((Path(os.path.realpath(folder)), folder) for folder in folders)

    def warn_of(folder: str) -> None:
        complain(f"{folder} is not watched: it is a link to a folder, or can't be read")

    captures = watch_captures(*folders, on_ready=announce, on_arrival=note_roots, on_unwatched=warn_of)
    try:
        with closing(captures):
            for path, content, error in captures:
                if recorder.spreadsheet is not None and same_file(path, recorder.spreadsheet.path):
                    continue
                root = next(root for root in roots if Path(path).is_relative_to(root))
                name = os.path.relpath(path, root)
                recorder.record(examine(Job(os.path.join(roots[root], name), name, error, content)))
                recorder.write_index()
    finally:
        recorder.write_index()
        recorder.summarise()
