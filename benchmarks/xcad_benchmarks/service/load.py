"""Many clients at once, with every answer checked against the library's."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from xcad_benchmarks.service.cases import Bad, Good, bad_cases, comparable
from xcad_benchmarks.service.process import Answer, Client, Service
from xcad_benchmarks.tables import Figure

_BAD_EVERY = 10
_FLAT = 0.05  # the growth of memory that still counts as none
_BOUNDARY = "xcad-benchmark-boundary"
_FORM = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}


def measure_load(service: Service, good: Sequence[Good], clients: int, requests: int) -> list[Figure]:
    bad = bad_cases(good[0].content)

    def send(numbers: range) -> list[str]:
        with closing(service.connect()) as client:
            return [_outcome(client, number, good, bad) for number in numbers]

    def send_together(numbers: range) -> Counter[str]:
        with ThreadPoolExecutor(clients) as pool:
            shares = pool.map(send, [numbers[first::clients] for first in range(clients)])
            return Counter(outcome for share in shares for outcome in share)

    started = time.perf_counter()
    counts = send_together(range(requests // 5))  # in which the allocator's pools reach their working size
    early = service.resident_mb()
    counts += send_together(range(requests // 5, requests))
    late, seconds = service.resident_mb(), time.perf_counter() - started
    return [
        Figure("Right diagnoses", counts["right"], ".0f"),
        Figure("Bad requests refused with their cause", counts["refused"], ".0f"),
        Figure("Refused as busy", counts["busy"], ".0f"),
        Figure("Answers mixed up", counts["mixed"], ".0f", at_most=0),
        Figure("Answers otherwise wrong", counts["wrong"], ".0f", at_most=0),
        Figure("Requests a second", (requests - counts["busy"]) / seconds, ".0f"),
        Figure("Memory after a fifth of them, MB", early, ".1f"),
        Figure("Memory at the end, MB", late, ".1f"),
        Figure("Growth of memory", late / early - 1 if early and late else None, ".1%", at_most=_FLAT),
    ]


def _outcome(client: Client, number: int, good: Sequence[Good], bad: Sequence[Bad]) -> str:
    is_bad = number % _BAD_EVERY == _BAD_EVERY - 1
    case = bad[number // _BAD_EVERY % len(bad)] if is_bad else good[number % len(good)]
    query, name = "" if is_bad else "force=true", f"{number}.jpg" if number % 3 == 0 else None
    if name is None:
        return judge(client.diagnose(case.content, query), case, name, good)
    head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="{name}"\r\n\r\n'
    body = head.encode() + case.content + f"\r\n--{_BOUNDARY}--\r\n".encode()
    return judge(client.diagnose(body, query, _FORM), case, name, good)


def judge(answer: Answer, case: Good | Bad, name: str | None, good: Sequence[Good]) -> str:
    status, fields = answer
    if status == 200:
        if isinstance(case, Good) and comparable(fields) == case.fields:
            return "right" if fields["image"] == name else "mixed"
        return "mixed" if any(comparable(fields) == other.fields for other in good) else "wrong"
    if fields["diagnosis"] is not None or fields["malignancy"] is not None:
        return "wrong"
    refusal = status, fields["reason"]["code"]
    if refusal == (503, "busy"):
        return "busy"
    return "refused" if isinstance(case, Bad) and refusal == (case.status, case.code) else "wrong"
