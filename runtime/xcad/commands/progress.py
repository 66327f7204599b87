"""A progress bar on standard error, for terminals only."""

import sys
from collections.abc import Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int) -> Generator[Item, None, None]:
    """The bar shows while the next item is awaited, and is taken away while the caller prints."""
    if total < 2 or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,  # rich would send the results to standard error
        redirect_stderr=False,
    )
    task = bar.add_task("", total=total)
    with bar:
        for item in items:
            bar.stop()
            yield item
            bar.advance(task)
            bar.start()
