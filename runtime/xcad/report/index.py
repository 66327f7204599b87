"""A batch on one page: the images with no diagnosis, then the most suspicious."""

import os
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from xcad.bundle import Bundle
from xcad.interpretation import model_info
from xcad.report.templating import templates
from xcad.result import Result


class Entry(NamedTuple):
    """What the index shows of a result, which is too large to keep for every image."""

    image: str
    status: str
    flagged: bool | None
    score: float | None
    diagnosis: str | None
    probability: float | None
    notes: tuple[str, ...]
    link: str | None


def entry_for(result: Result, report: str | None) -> Entry:
    """`report` is the path of the image's report, relative to the index."""
    flag, diagnosis = result.malignancy, result.diagnosis
    return Entry(
        image=result.image or "",
        status=result.status,
        flagged=flag.flagged if flag else None,
        score=flag.score if flag else None,
        diagnosis=diagnosis.name if diagnosis else None,
        probability=diagnosis.probability if diagnosis else None,
        notes=tuple(sys.intern(notice.message) for notice in (result.reason, *result.warnings) if notice),
        link=quote(os.fsencode(report.replace(os.sep, "/"))) if report else None,
    )


def index_html(entries: Sequence[Entry], bundle: Bundle, time: datetime, not_reached: int = 0) -> Iterator[str]:
    """The page, in pieces."""
    return templates.get_template("index.html").generate(
        entries=sorted(entries, key=lambda entry: (entry.status == "ok", -(entry.score or 0))),
        diagnosed=sum(entry.status == "ok" for entry in entries),
        flagged=sum(bool(entry.flagged) for entry in entries),
        not_reached=not_reached,
        threshold=bundle.threshold,
        model=model_info(bundle),
        intended_use=bundle.manifest.get("intended_use"),
        time=time,
    )
